#pragma once
#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "base/os/environment.h"

namespace lockstep {

/// The command line of `lockstep run`, split up but not yet checked.
struct RunFlags {
  struct Value {
    std::string text;    ///< "1" for a switch.
    std::string origin;  ///< For messages: "--nnodes 2" or "PET_NNODES=2".

    // These throw UsageError, quoting the origin.
    [[noreturn]] void refuse(const std::string& problem, const std::string& remedy) const;
    [[nodiscard]] int whole_number(int low, int high) const;
    [[nodiscard]] std::chrono::duration<double> seconds() const;
    /// The same origin, for one piece of the text.
    [[nodiscard]] Value part(std::string piece) const { return {std::move(piece), origin}; }
  };
  std::map<std::string, Value> given;  ///< By the flag's full name, as "nproc-per-node".
  std::vector<std::string> program;    ///< With its arguments.

  /// Null if the flag was not given.
  [[nodiscard]] const Value* find(const std::string& name) const;
  [[nodiscard]] bool has(const std::string& name) const { return given.contains(name); }
};

/// Reads flags as torchrun does: dashes or underscores, any unique abbreviation, defaults from
/// PET_* variables, and none after the program's name. Throws UsageError. Not thread-safe, since
/// getopt_long is not.
[[nodiscard]] RunFlags read_run_flags(const std::vector<std::string>& arguments,
                                      const Environment& env);

[[nodiscard]] std::string run_help();
/// A script that makes `shell` complete these flags. Throws UsageError.
[[nodiscard]] std::string run_completion(const RunFlags::Value& shell);

}  // namespace lockstep
