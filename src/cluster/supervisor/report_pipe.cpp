#include "cluster/supervisor/report_pipe.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <sstream>

#include "base/net/cbor.h"
#include "base/os/child.h"
#include "base/secrets.h"
#include "base/text.h"

namespace lockstep {
namespace {

/// What a rank writes, as CBOR: one of the kinds below, an exit status and a text.
using PipeRecord = std::tuple<std::string, int, std::string>;

constexpr const char* kStarted = "started";
constexpr const char* kHeld = "held";
constexpr const char* kExiting = "exiting";

constexpr const char* kPipeVariable = "LOCKSTEP_SUPERVISOR_PIPE";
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

bool send_record(const char* kind, int exit_status, std::string_view text) {
  const int fd = supervisor_fd();
  if (fd < 0) return false;
  const std::string record = to_cbor(PipeRecord{kind, exit_status, text});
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
  // The supervisor may not know this process's secrets.
  return send_record(kExiting, exit_status, redact_message(message).substr(0, kMaxMessageBytes));
}

void report_started_to_supervisor() { send_record(kStarted, 0, ""); }

bool report_held_step(std::string_view job_and_step) { return send_record(kHeld, 0, job_and_step); }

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
  while (!unread_.empty()) {
    std::istringstream stream(unread_);
    PipeRecord record;
    try {
      nlohmann::json::from_cbor(stream, /*strict=*/false).get_to(record);
    } catch (const nlohmann::json::exception&) {
      break;  // The rest of it has yet to come.
    }
    unread_.erase(0, static_cast<std::size_t>(stream.tellg()));
    const auto& [kind, exit_status, text] = record;
    if (kind == kStarted) started_ = true;
    if (kind == kHeld) held_step_ = text;
    if (kind == kExiting && !report_) report_ = {.message = text, .exit_status = exit_status};
  }
  if (unread_.size() > 2 * kMaxMessageBytes) unread_.clear();  // Not a rank's report.
}

}  // namespace lockstep
