#pragma once
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace lockstep {

/// With '?' for control characters: a user's name must not move the cursor.
[[nodiscard]] std::string printable(std::string text);

/// A metric's value, to about four places.
[[nodiscard]] std::string format_value(double value);

/// "12.3k samples/s".
[[nodiscard]] std::string format_rate(double rate);

/// "0:07", "1:02:03" or "2d 5h".
[[nodiscard]] std::string format_duration(double seconds);

/// All that a progress line shows. What is unset is left out.
struct ProgressView {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::optional<std::int64_t> total_steps{};
  bool validating = false;
  std::optional<double> fraction{};
  std::optional<double> loss{};
  std::optional<double> samples_per_second{};
  std::optional<double> seconds_left{};
};

/// Narrower than `columns`, so that it never wraps. The bar gives way first, then the rate.
[[nodiscard]] std::string format_progress_bar(const ProgressView& view, std::size_t columns);

/// The same without the bar, for a log file.
[[nodiscard]] std::string format_progress_line(const ProgressView& view);

/// Lines with the same names line up under each other.
[[nodiscard]] std::string format_metrics_line(std::int64_t step, std::int64_t epoch,
                                              const std::map<std::string, double>& metrics);

}  // namespace lockstep
