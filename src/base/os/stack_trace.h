#pragma once
#include <cstdint>
#include <string>

namespace lockstep {

struct StackFrame {
  std::string function;       ///< Demangled; empty if the file has no symbol for it.
  std::string file;           ///< The executable or library, without its directory.
  std::uintptr_t offset = 0;  ///< As addr2line takes it.
};

/// Looks the address up in its file's full symbol table, which has the functions that are not
/// exported too. Allocates and takes locks: not for a signal handler.
[[nodiscard]] StackFrame describe_address(const void* address);

}  // namespace lockstep
