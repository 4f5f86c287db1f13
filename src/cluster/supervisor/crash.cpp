#include "cluster/supervisor/crash.h"

#include <execinfo.h>
#include <fmt/format.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/os/stack_trace.h"

// The handler only notes addresses. Names need malloc and locks, which the crashed thread may hold,
// so a thread that was started beforehand looks them up; if it gets stuck, the handler prints the
// bare addresses.
namespace lockstep {
namespace {

struct CrashSignal {
  int number;
  std::string_view cause;
};

constexpr auto kCrashSignals = std::to_array<CrashSignal>({
    {SIGSEGV, "crashed with SIGSEGV (Segmentation fault)"},
    {SIGBUS, "crashed with SIGBUS (Bus error)"},
    {SIGFPE, "crashed with SIGFPE (Floating point exception)"},
    {SIGILL, "crashed with SIGILL (Illegal instruction)"},
    {SIGABRT, "crashed with SIGABRT (Aborted)"},
});
constexpr std::size_t kHandlerFrames = 2;  // The handler, and the kernel's way back from it.
constexpr std::size_t kMaxNameLength = 200;

/// One line of text that needs no allocation.
class Line {
 public:
  void append(std::string_view text) {
    for (const char c : text.substr(0, bytes_.size() - size_))
      bytes_[size_++] = c == '\n' ? ' ' : c;
  }
  [[nodiscard]] std::string_view view() const { return {bytes_.data(), size_}; }

 private:
  std::array<char, 2048> bytes_{};
  std::size_t size_ = 0;
};

struct CrashState {
  pid_t process = 0;
  std::atomic<long> thread{0};  ///< The first to crash.
  std::atomic<int> signal{0};
  std::atomic<long> terminating_thread{0};
  Line uncaught;  ///< Written by `terminating_thread`.
  std::array<void*, 64> frames{};
  sigjmp_buf unwinding_failed{};
  std::atomic<bool> unwinding{false};
  sem_t frames_ready{};
  Line bare_cause;
  Line named_cause;
  std::atomic<const Line*> cause{nullptr};
} crash;

long thread_id() { return ::syscall(SYS_gettid); }

void print(std::string_view text) {
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, text.data(), text.size());
}

void sleep_briefly() {
  const timespec pause{.tv_sec = 0, .tv_nsec = 10'000'000};
  ::nanosleep(&pause, nullptr);
}

std::span<void* const> crash_frames() {
  auto* const first = crash.frames.begin() + kHandlerFrames;
  return {first, std::find(first, crash.frames.end(), nullptr)};
}

bool is_runtime_frame(const StackFrame& frame) {
  return frame.function.empty() || frame.function.find("on_terminate") != std::string::npos ||
         std::ranges::any_of(std::array{"libc.", "libc-", "libpthread", "libstdc++", "libgcc_s"},
                             [&](const char* name) { return frame.file.starts_with(name); });
}

void name_frames_when_asked() {
  while (::sem_wait(&crash.frames_ready) != 0) {
  }
  std::string trace;
  std::string culprit;
  int depth = 0;
  for (const void* const address : crash_frames()) {
    // All but the first are return addresses, which can lie just past the calling function.
    StackFrame frame = describe_address(static_cast<const char*>(address) - (depth == 0 ? 0 : 1));
    if (frame.function.size() > kMaxNameLength) {
      frame.function.replace(kMaxNameLength, std::string::npos, "...");
    }
    if (culprit.empty() && !is_runtime_frame(frame)) culprit = frame.function;
    trace += fmt::format("  #{:<2} {} ({}+{:#x})\n", depth++,
                         frame.function.empty() ? "?" : frame.function, frame.file, frame.offset);
  }
  crash.named_cause.append(crash.bare_cause.view());
  if (!culprit.empty()) crash.named_cause.append(" in " + culprit);
  print(fmt::format("process {} {}\n{}", crash.process, crash.bare_cause.view(), trace));
  crash.cause = &crash.named_cause;
}

void unblock(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

[[noreturn]] void die_of_crash(int /*alarm*/ = 0) {
  (void)std::signal(crash.signal, SIG_DFL);
  unblock(crash.signal);
  (void)::raise(crash.signal);
  ::_exit(1);  // Process 1 of a container cannot signal itself to death.
}

void publish_cause() {
  if (crash.terminating_thread == thread_id()) {
    crash.bare_cause.append(crash.uncaught.view());
  } else {
    for (const auto& [number, cause] : kCrashSignals) {
      if (number == crash.signal) crash.bare_cause.append(cause);
    }
  }
  const bool forked = ::getpid() != crash.process;  // Then no other thread is there to help.
  ::sem_post(&crash.frames_ready);
  for (int waits = 0; waits < 150 && !forked && crash.cause == nullptr; ++waits) sleep_briefly();
  if (crash.cause == nullptr) {
    print(crash.bare_cause.view());
    print("\n");
    const auto frames = crash_frames();
    ::backtrace_symbols_fd(frames.data(), static_cast<int>(frames.size()), STDERR_FILENO);
    crash.cause = &crash.bare_cause;
  }
  for (int waits = 0; waits < 300 && !forked; ++waits) sleep_briefly();
}

void on_crash(int signal) {
  long first = 0;
  if (!crash.thread.compare_exchange_strong(first, thread_id())) {
    if (first != thread_id()) {
      for (;;) ::pause();  // The first thread to crash ends the process.
    }
    if (crash.unwinding.exchange(false)) siglongjmp(crash.unwinding_failed, 1);
    die_of_crash();
  }
  crash.signal = signal;
  // Even unwinding can wait for a lock, and writing for a reader.
  (void)std::signal(SIGALRM, die_of_crash);
  unblock(SIGALRM);
  ::alarm(6);

  if (sigsetjmp(crash.unwinding_failed, 1) == 0) {  // A smashed stack crashes the unwinder too.
    crash.unwinding = true;
    ::backtrace(crash.frames.data(), static_cast<int>(crash.frames.size()));
    crash.unwinding = false;
  }
  publish_cause();
  die_of_crash();
}

[[noreturn]] void on_terminate() {
  long none = 0;
  if (!crash.terminating_thread.compare_exchange_strong(none, thread_id())) std::abort();
  try {
    if (const auto exception = std::current_exception()) std::rethrow_exception(exception);
    crash.uncaught.append("crashed with std::terminate");
  } catch (const std::exception& error) {
    crash.uncaught.append("crashed with an uncaught exception (");
    crash.uncaught.append(std::string_view(error.what()).substr(0, 1500));
    crash.uncaught.append(")");
  } catch (...) {
    crash.uncaught.append("crashed with an uncaught exception that is no std::exception");
  }
  std::abort();
}

/// Where the handler runs when the thread's own stack has overflowed.
class AlternateStack {
 public:
  AlternateStack() {
    const stack_t stack{.ss_sp = memory_.data(), .ss_flags = 0, .ss_size = memory_.size()};
    ::sigaltstack(&stack, nullptr);
  }
  AlternateStack(const AlternateStack&) = delete;
  AlternateStack& operator=(const AlternateStack&) = delete;
  ~AlternateStack() {
    const stack_t none{.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
    ::sigaltstack(&none, nullptr);
  }

 private:
  std::vector<char> memory_ = std::vector<char>(256U << 10U);
};

void prepare_for_crashes() {
  crash.process = ::getpid();
  ::sem_init(&crash.frames_ready, 0, 0);
  void* frame = nullptr;
  ::backtrace(&frame, 1);  // Its first call loads the unwinder, which allocates.
  std::thread(name_frames_when_asked).detach();
}

}  // namespace

void install_crash_handler() {
  thread_local const AlternateStack stack;
  static std::once_flag once;
  std::call_once(once, prepare_for_crashes);

  struct sigaction action{};
  action.sa_handler = on_crash;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (const CrashSignal& signal : kCrashSignals) ::sigaction(signal.number, &action, nullptr);
  std::set_terminate(on_terminate);
}

std::optional<std::string> pending_crash() {
  const Line* const cause = crash.cause;
  if (cause == nullptr) return std::nullopt;
  return std::string(cause->view());
}

}  // namespace lockstep
