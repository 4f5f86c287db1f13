#pragma once
#include <string>
#include <string_view>
#include <vector>

/// Puts "***" for secrets in what a run records for others to see.
namespace lockstep {

/// All of `value` if `name` ends in a word such as "token" or "password", unless it is a number.
/// Otherwise the credentials of any URI in it, and query values with such names.
[[nodiscard]] std::string redact(std::string_view name, const std::string& value);

/// Understands "--name value" and "--name=value".
[[nodiscard]] std::vector<std::string> redact_command_line(std::vector<std::string> words);

}  // namespace lockstep
