#pragma once
#include <string>
#include <vector>

/// What only Python can do goes to a module of the Python package.
namespace lockstep::vision {

/// Runs `python -m MODULE` and returns its exit status. Throws UsageError, saying what it `is_for`,
/// if no Python has the package.
[[nodiscard]] int run_python(const std::string& module, const std::vector<std::string>& arguments,
                             const std::string& is_for);

/// The same, in place of this process.
[[noreturn]] void become_python(const std::string& module,
                                const std::vector<std::string>& arguments,
                                const std::string& is_for);

}  // namespace lockstep::vision
