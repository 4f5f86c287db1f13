#pragma once
#include <cstdint>

namespace lockstep {

/// What the process has had of the processors so far.
struct CpuUsage {
  double clock;    ///< Seconds.
  double seconds;  ///< Of all threads.
  std::int64_t preemptions;
};

/// Decides whether other work competes for this rank's cores. Threads that spin while they wait for
/// each other are quickest on cores of their own, and up to 70 times slower on shared ones.
class Crowding {
 public:
  explicit Crowding(CpuUsage start) : since_(start), next_look_(start.clock + kWindow) {}

  [[nodiscard]] bool is_due(double clock) const { return clock >= next_look_; }
  /// Call it when that is due. Returns whether the threads should sleep until the next look.
  bool look(CpuUsage now, int threads);

 private:
  static constexpr double kWindow = 0.1;

  CpuUsage since_;
  double next_look_;
  int crowded_windows_ = 0;  // In a row.
  bool sleeps_ = false;
};

}  // namespace lockstep
