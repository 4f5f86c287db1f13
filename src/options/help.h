#pragma once
#include <string>

#include "options/flag.h"

namespace lockstep::options {

[[nodiscard]] bool asks_for_help(const std::string& word);

/// The text of --help: the flags with their defaults, in groups in order of first appearance.
[[nodiscard]] std::string format_help(const std::string& usage, const std::string& description,
                                      const FlagList& flags);

}  // namespace lockstep::options
