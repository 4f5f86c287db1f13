#include "run/files/run_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <thread>

#include "base/console.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "run/files/layout.h"
#include "run/files/lock_state.h"

namespace lockstep {
namespace {

/// look_at_lock holds the lock for a moment, and must not be taken for another job.
constexpr std::chrono::milliseconds kOnlookerTime(100);

std::string mark_of(const std::string& elastic_job) {
  return elastic_job.empty() ? "" : fmt::format(" (elastic job {})", elastic_job);
}

std::string this_process(const std::string& elastic_job) {
  return fmt::format("pid {}{} on {}", ::getpid(), mark_of(elastic_job), host_name());
}

std::string read_holder(int fd) {
  std::array<char, 512> bytes{};
  const ssize_t count = ::pread(fd, bytes.data(), bytes.size(), 0);
  return std::string(trim({bytes.data(), count > 0 ? static_cast<std::size_t>(count) : 0}));
}

// SMB reports a held lock as EACCES.
bool means_held(int error) { return error == EWOULDBLOCK || error == EACCES; }

[[noreturn]] void refuse(const Path& run_dir, int fd) {
  const std::string holder = read_holder(fd);
  throw UsageError(fmt::format("the run directory {} is in use by another job ({})",
                               run_dir.string(), holder.empty() ? "which is starting" : holder),
                   "wait for that job or stop it, or give this one another --run-dir");
}

void warn_of_no_locks(const Path& run_dir, int error) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  console::warn(fmt::format(
      "the file system of {} has no locks ({}), so a second job there would not be noticed",
      run_dir.string(), std::generic_category().message(error)));
}

void acquire(const Path& run_dir, int fd, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + std::max(patience, kOnlookerTime);
  while (::flock(fd, LOCK_EX | LOCK_NB) != 0) {
    const int error = errno;
    if (error == ENOSYS || error == ENOLCK || error == ENOTSUP || error == EINVAL) {
      warn_of_no_locks(run_dir, error);
      return;
    }
    if (!means_held(error) && error != EINTR) throw_file_error("lock", run_dir);
    if (std::chrono::steady_clock::now() >= deadline) refuse(run_dir, fd);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

/// By the holder's name, since FUSE mounts do not keep inode numbers. A file that is there but
/// cannot be read counts as held: SMB lets nobody read a locked one.
void check_still_held(const Path& lock_file, const std::string& holder) {
  const UniqueFd fd(::open(lock_file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const bool is_gone = !fd && (errno == ENOENT || errno == ENOTDIR);
  const std::string found = fd ? read_holder(fd.get()) : "";
  if (!is_gone && (found.empty() || found == holder)) return;
  throw Error(fmt::format("{} is no longer this job's: {}, so nothing more is written there",
                          lock_file.parent_path().string(),
                          is_gone ? "it was moved or removed, or its .lock was"
                                  : "another job (" + found + ") has taken it over"),
              "stop a job before you move or remove its directory");
}

}  // namespace

RunLock::RunLock(const Path& run_dir, std::chrono::milliseconds patience,
                 const std::string& elastic_job) {
  make_directories(run_dir);
  // Removed only under a lease: a job that waits on the old file and one that made a new one would
  // both win. A node that is frozen or cut off holds its lock for as long as that lasts.
  const Path file = run_dir / run_file::kLock;
  if (const LockState old = look_at_lock(run_dir);
      !elastic_job.empty() && old.held &&
      old.holder.find(mark_of(elastic_job)) != std::string::npos) {
    WriteFence::pass(file);
    ::unlink(file.c_str());
  }
  fd_ = open_file(file, O_RDWR | O_CREAT);
  acquire(run_dir, fd_.get(), patience);
  if (::ftruncate(fd_.get(), 0) != 0) throw_file_error("write", file);
  write_all(fd_.get(), this_process(elastic_job) + '\n', file);
  (void)::fsync(fd_.get());  // Only so that other hosts can read the name.

  // An old lock file may be writable in a directory that no longer is.
  const Path probe = run_dir / ".lock.probe";
  if (!UniqueFd(::open(probe.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666))) {
    throw_file_error("create files in", run_dir);
  }
  ::unlink(probe.c_str());
  fence_ = std::make_unique<WriteFence>(
      run_dir, std::bind_front(check_still_held, absolute(file), this_process(elastic_job)));
}

LockState look_at_lock(const Path& run_dir) {
  const UniqueFd fd(::open((run_dir / run_file::kLock).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!fd) return {.conclusive = false};
  const std::string holder = read_holder(fd.get());
  if (::flock(fd.get(), LOCK_SH | LOCK_NB) != 0) {
    const bool held = means_held(errno);
    return {.held = held, .conclusive = held, .holder = holder};
  }
  ::flock(fd.get(), LOCK_UN);
  return {.conclusive = holder.ends_with(" on " + host_name()), .holder = holder};
}

}  // namespace lockstep
