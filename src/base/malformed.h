#pragma once
#include <stdexcept>

namespace lockstep {

/// What a decoder found wrong. Whoever knows the file's name turns it into a UsageError.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep
