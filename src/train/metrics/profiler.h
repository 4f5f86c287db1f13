#pragma once
#include <c10/core/Event.h>

#include <chrono>
#include <cstdint>
#include <deque>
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

/// Times the phases that are entered while this lives, and may trace LibTorch's operators for
/// the first few steps. A GPU runs behind its host, so there a phase ends when the GPU has done the
/// work that was queued in it. Changes no result.
class Profiler {
 public:
  /// A phase that the watchdog counts as part of the training step.
  static constexpr const char* kExchange = "exchange";

  /// Collective, so that the ranks' clocks start together.
  Profiler(Group& group, PhaseTracker& phases, const Position& position, c10::Device device,
           bool traces_operators);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Collective. Rank 0 shows the table, in place of any `progress`, and writes profile.txt and
  /// trace.json unless `directory` is empty.
  void report(const Path& directory, ProgressBar* progress);

 private:
  void enter(const char* phase);
  void switch_to(const char* phase, std::int64_t now);
  void read_marks(std::size_t keep);
  [[nodiscard]] c10::Event mark_gpu() const;
  void trace_operators();
  void stop_tracing_operators();
  [[nodiscard]] std::int64_t now_ns() const;

  Group& group_;
  PhaseTracker& tracker_;
  const Position& position_;
  c10::Device device_;
  std::int64_t first_step_;
  std::chrono::steady_clock::time_point began_;
  const char* phase_ = "start-up";
  std::int64_t phase_began_ns_ = 0;
  std::optional<c10::Event> last_mark_;                   // Where `phase_` began on a GPU.
  std::deque<std::pair<const char*, c10::Event>> marks_;  // The phases after it.
  ActivityTimes times_{};
  std::vector<TraceSpan> phases_;
  std::vector<TraceSpan> operators_;
  std::optional<std::uint64_t> callback_;
};

}  // namespace lockstep
