#pragma once
#include <string>
#include <vector>

namespace lockstep::cli {

/// `lockstep completion`, for a program with these commands.
int print_completion(const std::vector<std::string>& arguments,
                     const std::vector<std::string>& commands);

}  // namespace lockstep::cli
