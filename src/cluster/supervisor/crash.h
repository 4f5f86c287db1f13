#pragma once
#include <optional>
#include <string>

namespace lockstep {

/// On SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT or std::terminate: prints a stack trace to standard
/// error, offers the cause through pending_crash(), waits up to 3 s for another thread to end the
/// process, and then dies of the signal. It never hangs, even after a crash inside malloc.
///
/// A stack overflow is traced only on threads that have called this. Each call takes the signals
/// back from any library that has set handlers since, as MPI_Init does.
void install_crash_handler();

/// One line, once a thread has crashed: "crashed with SIGSEGV (Segmentation fault) in f(int)".
/// For the watchdog to poll.
[[nodiscard]] std::optional<std::string> pending_crash();

}  // namespace lockstep
