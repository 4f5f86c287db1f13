#include "cluster/supervisor/report_pipe.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>

#include "base/os/child.h"
#include "base/text.h"

// Records end with a zero byte, and are "started", "held <step>" or "<exit status> <message>".
namespace lockstep {
namespace {

constexpr const char* kPipeVariable = "LOCKSTEP_REPORT_PIPE";
constexpr std::string_view kStarted = "started";
constexpr std::string_view kHeld = "held ";
constexpr std::size_t kMaxMessageBytes = 32U << 10U;

// A wrapper script may pass the variable on but close the descriptor, whose number is then reused.
std::string identify_pipe(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0 || !S_ISFIFO(status.st_mode)) return {};
  return fmt::format("{}:{}", fd, status.st_ino);
}

// Takes the pipe on first use, so that this process's own children do not inherit it.
int supervisor_fd() {
  static const int fd = [] {
    const char* const value = std::getenv(kPipeVariable);
    if (value == nullptr) return -1;
    const std::string identity = value;
    ::unsetenv(kPipeVariable);
    const auto number = parse_int(identity.substr(0, identity.find(':')));
    if (!number || identify_pipe(static_cast<int>(*number)) != identity) return -1;
    ::fcntl(static_cast<int>(*number), F_SETFD, FD_CLOEXEC);
    return static_cast<int>(*number);
  }();
  return fd;
}

bool send_record(std::string record) {
  const int fd = supervisor_fd();
  if (fd < 0) return false;
  std::ranges::replace(record, '\0', ' ');
  record.push_back('\0');
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (std::string_view rest = record; !rest.empty();) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(fd, rest.data(), rest.size()));
    if (count < 0) return false;
    rest.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

}  // namespace

bool report_to_supervisor(std::string_view message, int exit_status) {
  return send_record(fmt::format("{} {}", exit_status, message.substr(0, kMaxMessageBytes)));
}

void report_started_to_supervisor() { send_record(std::string(kStarted)); }

bool report_held_step(std::string_view job_and_step) {
  return send_record(fmt::format("{}{}", kHeld, job_and_step));
}

ReportPipe::ReportPipe() {
  Pipe pipe = make_pipe();
  read_end_ = std::move(pipe.read_end);
  write_end_ = std::move(pipe.write_end);
}

int ReportPipe::offer(Environment& env) const {
  env[kPipeVariable] = identify_pipe(write_end_.get());
  return write_end_.get();
}

void ReportPipe::read() {
  read_available(fd(), unread_);
  for (auto end = unread_.find('\0'); end != std::string::npos; end = unread_.find('\0')) {
    const std::string record = unread_.substr(0, end);
    unread_.erase(0, end + 1);
    started_ = started_ || record == kStarted;
    if (record.starts_with(kHeld)) held_step_ = record.substr(kHeld.size());
    const auto space = record.find(' ');
    const auto status = parse_int(record.substr(0, space));
    if (!report_ && status && space != std::string::npos) {
      report_ = {.message = record.substr(space + 1), .exit_status = static_cast<int>(*status)};
    }
  }
  if (unread_.size() > 2 * kMaxMessageBytes) unread_.clear();  // Not a rank's report.
}

}  // namespace lockstep
