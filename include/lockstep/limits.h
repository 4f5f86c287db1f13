#pragma once
#include <chrono>
#include <cstdint>
#include <variant>

namespace lockstep {

/// A number of batches (an integer) or a fraction of them (a real), as in Lightning:
/// `1` is one batch and `1.0` is all of them.
using BatchLimit = std::variant<std::int64_t, double>;

using Seconds = std::chrono::duration<double>;

}  // namespace lockstep
