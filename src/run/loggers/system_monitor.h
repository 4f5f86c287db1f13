#pragma once
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

#include "base/os/files.h"
#include "run/terminal/profile_report.h"

namespace lockstep {

/// Accounts for a fit's time, and writes system.csv. A failed write only warns. For one thread.
class SystemMonitor {
 public:
  void begin(Path directory, std::int64_t step);
  /// `phase` is a literal. Reads the clock only when the activity changes.
  void enter(const char* phase);
  /// Writes a row after the first second, and then every five.
  void note_step(std::int64_t step, std::int64_t samples, std::optional<std::int64_t> total_steps);
  /// Writes the last row.
  void end();

 private:
  using Clock = std::chrono::steady_clock;
  struct KnownPhase {
    const char* phase = nullptr;
    Activity activity = Activity::kOther;
  };

  void switch_to(Activity activity);
  void write_row();

  Path directory_;                      ///< Empty outside a fit.
  std::array<KnownPhase, 61> known_{};  ///< By address, which saves comparing texts.
  Activity activity_ = Activity::kOther;
  Clock::time_point activity_began_;
  Clock::time_point next_row_;
  ActivityTimes times_{};
  std::int64_t step_ = 0;
  std::int64_t samples_ = 0;
  std::optional<std::int64_t> total_steps_;
  bool has_warned_ = false;
};

}  // namespace lockstep
