#include "run/terminal/follow.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <thread>

#include "base/console.h"
#include "base/secrets.h"
#include "base/text.h"
#include "run/files/layout.h"
#include "run/loggers/provenance.h"
#include "run/terminal/run_view.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kPollTime(200);
// How long a run may be without a rank and not be over: while its supervisor records the cause, and
// while that starts the ranks again.
constexpr double kSecondsToRecord = 2;
constexpr double kSecondsToRestart = 30;

/// Only the last message of a start tells that Slurm will start it again.
bool was_requeued(const Path& run_dir) {
  std::array<char, 4096> end{};
  const UniqueFd fd(::open((run_dir / "logs/rank-0.log").c_str(), O_RDONLY | O_CLOEXEC));
  const off_t from = std::max<off_t>(0, ::lseek(fd.get(), 0, SEEK_END) - std::ssize(end));
  const ssize_t count = std::max<ssize_t>(0, ::pread(fd.get(), end.data(), end.size(), from));
  return std::string_view(end.data(), count).find("; requeued as job ") != std::string_view::npos;
}

bool may_restart(const Path& run_dir) {
  return parse_int(read_hparams(run_dir)["max-restarts"]).value_or(0) > 0;
}

/// Tells whether more may be written to a run's logs.
class RunWatch {
 public:
  explicit RunWatch(Path run_dir) : run_dir_(std::move(run_dir)) {}

  bool operator()() {
    const Path fit = current_fit(run_dir_);
    const RunState state = read_run_state(fit);
    const double now = unix_seconds();
    if (state.alive || last_sign_ == 0) last_sign_ = now - (state.alive ? 0 : state.silent_seconds);
    if (state.alive) {
      told_of_requeue_ = false;
      return true;
    }
    if (state.status == "finished") return false;
    if (state.status != "stopped") {
      return now - last_sign_ < (may_restart(fit) ? kSecondsToRestart : kSecondsToRecord);
    }
    if (!was_requeued(run_dir_)) return false;
    if (!std::exchange(told_of_requeue_, true)) {
      console::warn("the job was requeued; waiting for its next start, or for Ctrl-C");
    }
    return true;
  }

 private:
  Path run_dir_;
  double last_sign_ = 0;
  bool told_of_requeue_ = false;
};

}  // namespace

void to_standard_output(std::string_view text) {
  write_all(STDOUT_FILENO, text, "standard output");
}

void FileFollower::drain(const TextSink& sink) {
  std::array<char, 65536> chunk{};
  ssize_t count = 0;
  // An error ends this too: over NFS, a file that another host has removed is gone at once.
  while ((count = ::pread(fd_.get(), chunk.data(), chunk.size(), offset_)) > 0) {
    offset_ += count;
    sink({chunk.data(), static_cast<std::size_t>(count)});
  }
}

void FileFollower::read_new(const TextSink& sink) {
  // Opened anew each time, since only that makes NFS show what other hosts have written.
  UniqueFd fresh(::open(file_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!fresh && errno == EACCES) {
    throw UsageError(fmt::format("cannot read {}", file_.string()), "check its permissions");
  }
  struct stat now{};
  struct stat before{};
  if (fresh && ::fstat(fresh.get(), &now) == 0) {
    const bool is_same = fd_ && ::fstat(fd_.get(), &before) == 0 && before.st_ino == now.st_ino &&
                         before.st_dev == now.st_dev;
    if (fd_ && !is_same) drain(sink);
    if (!is_same || now.st_size < offset_) offset_ = 0;
    fd_ = std::move(fresh);
  }
  if (fd_) drain(sink);
}

void follow_file(const Path& file, const TextSink& sink, const std::function<bool()>& goes_on) {
  FileFollower follower(file);
  follower.read_new(sink);
  while (goes_on()) {
    std::this_thread::sleep_for(kPollTime);
    follower.read_new(sink);
  }
  follower.read_new(sink);
}

void await_directory(const Path& directory) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  std::error_code absent;
  while ((!exists(directory, absent) || is_empty(directory, absent)) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kPollTime);
  }
}

void read_run_log(const Path& run_dir, int rank, bool follow, const TextSink& sink) {
  const std::string name = fmt::format("rank-{}.log", rank);
  const std::vector<std::string> secrets = secrets_in_hparams(run_dir);
  bool found = false;
  const TextSink noting = [&](std::string_view text) {
    found = true;
    sink(redact_message(text, secrets));
  };
  FileFollower(run_dir / "logs/earlier" / name).read_new(noting);
  RunWatch goes_on(run_dir);
  follow_file(run_dir / run_file::kLogs / name, noting, [&] { return follow && goes_on(); });
  if (found) return;
  throw UsageError(
      fmt::format("{} has no log of rank {}", run_dir.string(), rank),
      "see which there are in its logs/; a host that cannot see the directory writes none");
}

}  // namespace lockstep
