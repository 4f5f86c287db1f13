#pragma once
#include <lockstep/options.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "run/terminal/profile_report.h"

namespace lockstep {
namespace detail {
struct Context;
}

/// Times the phases that the context enters while this lives, and traces LibTorch's operators on
/// this thread for the first few steps. Changes no result.
class Profiler {
 public:
  /// A phase that the watchdog counts as part of the training step.
  static constexpr const char* kExchange = "exchange";

  [[nodiscard]] static bool wanted(const TrainerOptions& options) {
    return options.enable_profiling || options.profiler != "none";
  }

  /// Collective, so that the ranks' clocks start together.
  explicit Profiler(detail::Context& context);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// `phase` is a literal.
  void enter(const char* phase);
  /// Collective. Rank 0 shows the table, and writes profile.txt and trace.json.
  void report();

 private:
  void trace_operators();
  void stop_tracing_operators();
  [[nodiscard]] std::int64_t now_ns() const;

  detail::Context& context_;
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
