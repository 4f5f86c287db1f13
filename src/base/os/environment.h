#pragma once
#include <map>
#include <string>
#include <vector>

namespace lockstep {

using Environment = std::map<std::string, std::string>;

/// This process's variables. Read once at the edge, so that decisions stay pure functions.
[[nodiscard]] Environment current_environment();

/// The variable's value; empty if it is unset.
[[nodiscard]] std::string variable(const Environment& env, const std::string& name);

[[nodiscard]] std::string host_name();

/// This process's command line, the program's name first.
[[nodiscard]] std::vector<std::string> command_line();

}  // namespace lockstep
