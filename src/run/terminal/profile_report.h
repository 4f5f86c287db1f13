#pragma once
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// What a profile says, as text for people and as a trace for Perfetto.
namespace lockstep {

enum class Activity : std::uint8_t {
  kData,
  kForward,
  kBackward,
  kExchange,
  kOptimizer,
  kCheckpoint,
  kValidation,
  kOther,
};
inline constexpr auto kActivityNames = std::to_array<const char*>(
    {"data", "forward", "backward", "exchange", "optimizer", "checkpoint", "validation", "other"});

/// What one of the Trainer's phases counts as.
[[nodiscard]] Activity activity_of(std::string_view phase);

/// One rank's seconds, by Activity.
using ActivityTimes = std::array<double, kActivityNames.size()>;

/// The rank that the others wait for, if its own work in the steps takes clearly longer than the
/// median of theirs.
[[nodiscard]] std::optional<int> find_straggler(const std::vector<ActivityTimes>& ranks);

/// A row for each rank, then the bottleneck and the straggler. `hosts` has a name for each rank.
[[nodiscard]] std::string format_profile(const std::vector<ActivityTimes>& ranks,
                                         const std::vector<std::string>& hosts, std::int64_t steps);

struct TraceSpan {
  std::string name;
  bool is_operator = false;
  std::int64_t begin_ns = 0;
  std::int64_t end_ns = 0;
};

/// One rank's events in the Trace Event format, with commas between them.
[[nodiscard]] std::string trace_events(int rank, std::string_view host,
                                       const std::vector<TraceSpan>& spans);
/// A whole file from the ranks' events, any of which may be empty.
[[nodiscard]] std::string trace_file(std::vector<std::string> events);

}  // namespace lockstep
