#pragma once
#include <algorithm>
#include <chrono>

namespace lockstep {

using Seconds = std::chrono::duration<double>;

/// Counted from a moment that all processes of a host share.
[[nodiscard]] inline Seconds steady_now() {
  return std::chrono::steady_clock::now().time_since_epoch();
}

/// The time for which its owner has run. The owner reads it at least every 100 ms, so a long gap
/// means that the process was suspended, and its peers probably too: that time is not counted.
class RunningClock {
 public:
  [[nodiscard]] Seconds now() {
    const auto real = std::chrono::steady_clock::now();
    elapsed_ += std::min<Seconds>(real - last_read_, kLongestGap);
    last_read_ = real;
    return elapsed_;
  }

 private:
  static constexpr Seconds kLongestGap{0.25};
  std::chrono::steady_clock::time_point last_read_ = std::chrono::steady_clock::now();
  Seconds elapsed_{0};
};

}  // namespace lockstep
