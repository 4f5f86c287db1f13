#include "base/console.h"

#include <fcntl.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

#include "base/last_words.h"
#include "base/os/bounded.h"
#include "base/secrets.h"

namespace lockstep::console {
namespace {

using Clock = std::chrono::steady_clock;

/// The terminal or the log. Each has its own lock, so that one that is stuck spares the other.
struct Sink {
  std::mutex mutex;
  std::atomic<const char*> writing_to = nullptr;
  std::atomic<Clock::time_point> writing_since;

  /// Requires the lock.
  template <typename Write>
  void timed(const char* target, const Write& write) {
    writing_since = Clock::now();
    writing_to = target;
    write();
    writing_to = nullptr;
  }
};

struct Console {
  Sink terminal;
  Sink log;
  std::atomic<int> log_fd = -1;
  std::atomic<bool> quiet = false;
  std::atomic<std::FILE*> info_stream = stdout;
  std::atomic<bool> status_shown = false;
};

Console& instance() {
  static auto* const console = new Console;  // Never destroyed: threads may write during exit.
  return *console;
}

// A closed terminal or a full log disk must not end a run, so errors are ignored.
void put(std::FILE* stream, std::string_view text) {
  instance().terminal.timed(stream == stdout ? "standard output" : "standard error", [&] {
    (void)std::fwrite(text.data(), 1, text.size(), stream);
    (void)std::fflush(stream);
  });
}

constexpr std::string_view kEraseLine = "\r\x1b[K";

void emit(std::FILE* stream, std::string_view prefix, std::string_view message) {
  const std::string line = std::string(prefix).append(message) + '\n';
  Console& console = instance();
  if (stream != nullptr) {
    const std::scoped_lock lock(console.terminal.mutex);
    if (console.status_shown.exchange(false)) put(stdout, kEraseLine);
    put(stream, line);
  }
  if (console.log_fd < 0) return;
  const std::scoped_lock lock(console.log.mutex);
  console.log.timed("its log in the run directory", [&] {
    [[maybe_unused]] const auto written = ::write(console.log_fd, line.data(), line.size());
  });
}

std::FILE* unless_quiet(std::FILE* stream) { return instance().quiet ? nullptr : stream; }

}  // namespace

void set_quiet(bool quiet) { instance().quiet = quiet; }

void keep_stdout_clean() { instance().info_stream = stderr; }

void open_log(const Path& file, std::string_view first_line) {
  UniqueFd log = open_file(file, O_WRONLY | O_CREAT | O_APPEND);
  write_all(log.get(), std::string(first_line) + '\n', file);
  const std::scoped_lock lock(instance().log.mutex);
  const UniqueFd earlier(instance().log_fd.exchange(log.release()));
}

void info(std::string_view message) { emit(unless_quiet(instance().info_stream), "", message); }
void warn(std::string_view message) {
  emit(unless_quiet(stderr), "warning: ", redact_message(message));
}
void error(std::string_view message) { emit(stderr, "error: ", redact_message(message)); }
void record(std::string_view message) { emit(nullptr, "", redact_message(message)); }

void show_status(std::string_view line) {
  Console& console = instance();
  const std::scoped_lock lock(console.terminal.mutex);
  if (!console.status_shown.exchange(!line.empty()) && line.empty()) return;
  put(stdout, std::string(kEraseLine).append(line));
}

void last_error(std::string_view message) {
  const std::string line = "error: " + redact_message(message);
  // A progress bar, this process's or a child's, may have left the cursor in the middle of a line.
  const std::string erase(::isatty(STDERR_FILENO) != 0 ? kEraseLine : "");
  write_within(std::chrono::seconds(2), STDERR_FILENO, erase + line + '\n');
  last_record(line);
}

void last_record(std::string_view message) {
  const int log = instance().log_fd;
  if (log >= 0) write_within(std::chrono::seconds(1), log, redact_message(message) + '\n');
}

std::optional<PendingWrite> pending_write() {
  std::optional<PendingWrite> oldest;
  for (const Sink* const sink : {&instance().terminal, &instance().log}) {
    const char* const target = sink->writing_to;
    const Clock::time_point since = sink->writing_since;
    if (target != nullptr && (!oldest || since < oldest->since)) oldest = {target, since};
  }
  return oldest;
}

}  // namespace lockstep::console
