#include "train/runtime/crowding.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {

bool Crowding::look(CpuUsage now, int threads) {
  constexpr double kPreemptionsASecond = 40;
  constexpr int kMostDoublings = 4;
  constexpr double kLongestSleep = 300;
  const CpuUsage before = std::exchange(since_, now);
  const double window = now.clock - before.clock;
  next_look_ = now.clock + kWindow;
  // Sleeping threads show nothing about the others, so they spin for a window to find out.
  if (std::exchange(sleeps_, false)) return false;

  // A hypervisor also takes time away, and so does a wait for data, but neither preempts.
  const double cores_missed = threads - (now.seconds - before.seconds) / window;
  const auto preemptions = static_cast<double>(now.preemptions - before.preemptions);
  const bool is_crowded =
      cores_missed > std::max(0.3, 0.02 * threads) && preemptions > kPreemptionsASecond * window;
  crowded_windows_ = is_crowded ? std::min(crowded_windows_ + 1, 2 + kMostDoublings) : 0;
  sleeps_ = crowded_windows_ >= 2;
  if (sleeps_)
    next_look_ = now.clock + std::min(std::ldexp(10 * window, crowded_windows_ - 2), kLongestSleep);
  return sleeps_;
}

}  // namespace lockstep
