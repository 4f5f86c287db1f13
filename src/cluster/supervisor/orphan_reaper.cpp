#include "cluster/supervisor/orphan_reaper.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <optional>
#include <set>
#include <thread>

#include "base/hash.h"
#include "base/os/child.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr pid_t kForgetSessions = 0;
constexpr pid_t kDismissed = -1;

// Empty if the process has gone, or is another user's.
std::string read_proc(pid_t pid, std::string_view name) {
  const UniqueFd fd(::open(fmt::format("/proc/{}/{}", pid, name).c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  while (fd && read_available(fd.get(), bytes)) {
  }
  return bytes;
}

std::vector<int> numbered_entries(const Path& directory) {
  std::vector<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto number = parse_int(entry->path().filename().string())) {
      numbers.push_back(static_cast<int>(*number));
    }
  }
  return numbers;
}

struct LiveProcess {
  pid_t pid;
  pid_t parent;
  pid_t session;
  std::int64_t start_time;
};

std::optional<LiveProcess> inspect(pid_t pid) {
  const std::string stat = read_proc(pid, "stat");
  const auto name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(stat).substr(name_end + 2), ' ');
  if (fields.size() < 20) return std::nullopt;
  // Numbered as in proc(5).
  const auto field = [&](std::size_t number) { return parse_int(fields[number - 3]).value_or(0); };
  const bool other_threads_run = field(20) > 1;
  if ((fields[0] == "Z" || fields[0] == "X") && !other_threads_run) return std::nullopt;
  return LiveProcess{pid, static_cast<pid_t>(field(4)), static_cast<pid_t>(field(6)), field(22)};
}

}  // namespace

bool is_sibling(pid_t pid) {
  const auto process = inspect(pid);
  return process && process->parent == ::getppid();
}

OrphanReaper::OrphanReaper()
    : marker_("LOCKSTEP_OWNER_" + random_hex(8)), cgroup_(read_proc(::getpid(), "cgroup")) {
  if (const auto self = inspect(::getpid())) start_time_ = self->start_time;
  Pipe pipe = make_pipe();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);  // The orphan reaper keeps them blocked for good.
  pid_ = ::fork();
  if (pid_ == 0) {
    pipe.write_end.reset();
    guard(pipe.read_end.get());
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid_ < 0) {
    throw Error("cannot start another process",
                "free some memory, or raise the limit on processes (ulimit -u)");
  }
  orders_ = std::move(pipe.write_end);
}

OrphanReaper::~OrphanReaper() {
  if (!sessions_.empty()) kill_all();
  send(kDismissed);
  ::kill(pid_, SIGCONT);
  TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

void OrphanReaper::guard(int orders) {
  ::setsid();  // SIGKILL may be sent to the supervisor's whole group.
  ::prctl(PR_SET_NAME, "lockstep-guard");
  for (const int fd : numbered_entries("/proc/self/fd")) {
    if (fd != orders) ::close(fd);
  }
  ::fcntl(orders, F_SETFL, 0);
  pid_t order = 0;
  while (TEMP_FAILURE_RETRY(::read(orders, &order, sizeof order)) == sizeof order) {
    if (order == kDismissed) ::_exit(0);
    if (order == kForgetSessions) {
      sessions_.clear();
    } else {
      sessions_.push_back(order);
    }
  }
  kill_all();
  ::_exit(0);
}

void OrphanReaper::send(pid_t order) const {
  if (!orders_) return;
  [[maybe_unused]] const auto written = ::write(orders_.get(), &order, sizeof order);
}

void OrphanReaper::mark(Environment& env) const { env[marker_] = "1"; }

void OrphanReaper::watch(pid_t leader) {
  sessions_.push_back(leader);
  send(leader);
}

std::vector<pid_t> OrphanReaper::survivors() const {
  // A batch job that a rank submitted inherits the variable too, but runs in another cgroup.
  const auto is_marked = [&](pid_t pid) {
    return read_proc(pid, "cgroup") == cgroup_ &&
           read_proc(pid, "environ").find(marker_ + '=') != std::string::npos;
  };
  std::set<pid_t> found;
  std::vector<LiveProcess> others;
  for (const pid_t pid : numbered_entries("/proc")) {
    const auto process = inspect(pid);
    if (!process || process->start_time < start_time_) continue;
    if (std::ranges::count(unkillable_, pid) != 0) continue;
    if (std::ranges::count(sessions_, process->session) != 0 || is_marked(pid)) {
      found.insert(pid);
    } else {
      others.push_back(*process);
    }
  }
  for (std::size_t known = 0; known != found.size();) {
    known = found.size();
    for (const LiveProcess& process : others) {
      if (found.contains(process.parent)) found.insert(process.pid);
    }
  }
  return {found.begin(), found.end()};
}

void OrphanReaper::kill_all() {
  // A process stuck in a driver or a dead file system may never go.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  std::vector<pid_t> left = survivors();
  for (const pid_t leader : sessions_) ::kill(-leader, SIGKILL);
  for (; !left.empty() && std::chrono::steady_clock::now() < deadline; left = survivors()) {
    for (const pid_t pid : left) ::kill(pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  unkillable_.insert(unkillable_.end(), left.begin(), left.end());
  sessions_.clear();
  send(kForgetSessions);
}

}  // namespace lockstep
