#pragma once
#include <string>

namespace lockstep {

/// The text of the exception being handled, without LibTorch's C++ stack dump.
[[nodiscard]] std::string current_exception_text();

/// Throws the exception being handled again, saying that it came from reading `what`, unless it
/// says what was being read already. A UsageError stays one.
[[noreturn]] void rethrow_read_error(const std::string& what);

}  // namespace lockstep
