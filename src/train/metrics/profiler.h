#pragma once
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/os/files.h"
#include "run/terminal/profile_report.h"

namespace lockstep {

class Group;
class PhaseTracker;
class ProgressBar;
struct Position;

/// Times the phases that are entered while this lives, and may trace LibTorch's operators on
/// this thread for the first few steps. Changes no result.
class Profiler {
 public:
  /// A phase that the watchdog counts as part of the training step.
  static constexpr const char* kExchange = "exchange";

  /// Collective, so that the ranks' clocks start together.
  Profiler(Group& group, PhaseTracker& phases, const Position& position, bool traces_operators);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Collective. Rank 0 shows the table, in place of any `progress`, and writes profile.txt and
  /// trace.json unless `directory` is empty.
  void report(const Path& directory, ProgressBar* progress);

 private:
  void enter(const char* phase);
  void trace_operators();
  void stop_tracing_operators();
  [[nodiscard]] std::int64_t now_ns() const;

  Group& group_;
  PhaseTracker& tracker_;
  const Position& position_;
  std::int64_t first_step_;
  std::chrono::steady_clock::time_point began_;
  const char* phase_ = "start-up";
  std::int64_t phase_began_ns_ = 0;
  ActivityTimes times_{};
  std::vector<TraceSpan> phases_;
  std::vector<TraceSpan> operators_;
  std::optional<std::uint64_t> callback_;
};

}  // namespace lockstep
