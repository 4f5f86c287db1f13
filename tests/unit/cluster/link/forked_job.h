#pragma once
#include <fcntl.h>
#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/net/sockets.h"
#include "base/os/environment.h"
#include "cluster/link/job_link.h"
#include "support/scratch.h"

namespace lockstep::testing {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Moves this process to a network of its own, with only loopback, where the system allows it.
inline bool has_private_network() {
  static const bool isolated = [] {
    const auto user = ::getuid();
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
    std::ofstream("/proc/self/uid_map") << "0 " + std::to_string(user) + " 1";
    ifreq loopback{};
    std::string_view("lo").copy(loopback.ifr_name, IFNAMSIZ);
    loopback.ifr_flags = IFF_UP;
    return ::ioctl(UniqueFd(::socket(AF_INET, SOCK_DGRAM, 0)).get(), SIOCSIFFLAGS, &loopback) == 0;
  }();
  return isolated;
}

inline void say(const std::string& line) { write_all(STDOUT_FILENO, line + "\n", "stdout"); }

[[noreturn]] inline void sleep_forever() {
  while (true) ::pause();
}

/// How a process ended: its exit status, or minus the signal; and all that it printed.
struct Outcome {
  int status = 0;
  std::string output;
  bool operator==(const Outcome&) const = default;
  friend void PrintTo(const Outcome& outcome, std::ostream* out) {
    *out << "status " << outcome.status << ", output:\n" << outcome.output;
  }
};

template <typename Matcher>
auto ends_with(int status, const Matcher& output) {
  return AllOf(::testing::Field(&Outcome::status, status),
               ::testing::Field(&Outcome::output, output));
}

/// The ranks of one job, each a real process.
class ForkedJob {
 public:
  using Program = std::function<void(JobLink&)>;

  explicit ForkedJob(int world_size, std::chrono::duration<double> timeout = 30s) {
    has_private_network();
    options.world_size = world_size;
    options.timeout = timeout;
    options.credentials = {.job = random_hex(16), .secrets = {random_hex(16)}};
    options.on_failure = [](const Failure& failure) {
      say(failure.message);
      if (failure.silent_rank) {
        say("pid " + std::to_string(failure.silent.pid) + " is silent rank " +
            std::to_string(*failure.silent_rank));
      }
      if (!failure.from_main_rank) say("concluded alone");
      std::_Exit(failure.exit_status);
    };
  }
  ForkedJob(const ForkedJob&) = delete;
  ForkedJob& operator=(const ForkedJob&) = delete;
  ~ForkedJob() {
    for (const pid_t pid : pids_) {
      if (pid != 0 && ::kill(pid, SIGKILL) == 0) ::waitpid(pid, nullptr, 0);
    }
  }

  /// Runs `prepare`, meets the others, runs `program` and finishes. Returns the process's number;
  /// they count from 0 in the order of starting.
  int start(int rank, const Program& program = {}, const std::function<void()>& prepare = {}) {
    const int process = static_cast<int>(pids_.size());
    const UniqueFd log = open_file(log_of(process), O_WRONLY | O_CREAT | O_APPEND);
    (void)std::fflush(nullptr);
    pids_.push_back(::fork());
    if (pids_.back() != 0) return process;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(log.get(), STDOUT_FILENO);
    ::dup2(log.get(), STDERR_FILENO);
    options.rank = rank;
    if (prepare) prepare();
    std::_Exit(run_rank(program));
  }

  void start_all(const Program& program = {}) {
    for (int rank = 0; rank < options.world_size; ++rank) start(rank, program);
  }

  [[nodiscard]] pid_t pid(int process) const { return pids_.at(process); }
  void signal(int process, int number) const { ASSERT_EQ(::kill(pid(process), number), 0); }

  Outcome wait(int process) {
    int status = 0;
    if (!eventually([&] { return ::waitpid(pid(process), &status, WNOHANG) > 0; })) {
      return {-1000, "still running after: " + output(process)};
    }
    pids_[process] = 0;
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), output(process)};
  }

  void await_output(int process, const std::string& text) const {
    ASSERT_TRUE(eventually([&] { return output(process).find(text) != std::string::npos; }))
        << output(process);
  }

  static bool eventually(const std::function<bool()>& condition) {
    for (int tries = 0; tries < 20000; ++tries) {
      if (condition()) return true;
      std::this_thread::sleep_for(2ms);
    }
    return false;
  }

  Scratch scratch;
  LinkOptions options;  ///< For the ranks that are started from now on.

 private:
  [[nodiscard]] Path log_of(int process) const { return scratch / std::to_string(process); }
  [[nodiscard]] std::string output(int process) const {
    return read_file(log_of(process), 1 << 20);
  }

  [[nodiscard]] int run_rank(const Program& program) const {
    try {
      JobLink link(options);
      if (program) program(link);
      link.finish();
      return 0;
    } catch (const Stopped& stopped) {
      say(stopped.what());
      return 128 + stopped.signal;
    } catch (const std::exception& error) {
      say(error.what());
      return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
    }
  }

  std::vector<pid_t> pids_;
};

inline const Outcome kQuietSuccess;

inline std::string on_this_host(int rank) {
  return "rank " + std::to_string(rank) + " on host " + host_name();
}

}  // namespace lockstep::testing
