#pragma once
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::sweep {

/// The most trials in a sweep, and the most values in a list.
inline constexpr std::size_t kMaxTrials = 10'000;

/// From `low` to `high`, both included.
struct Range {
  double low = 0;
  double high = 0;
  bool whole = false;
  bool log = false;

  /// The value `fraction` (0 to 1) of the way along, as the program is given it.
  [[nodiscard]] std::string value_at(double fraction) const;
  bool operator==(const Range&) const = default;
};

/// How a program is told a flag's value.
enum class FlagForm : std::uint8_t {
  kValue,      ///< --NAME VALUE
  kSwitch,     ///< --NAME for true, and nothing for false.
  kNegatable,  ///< --NAME for true, and --no-NAME for false.
};

/// A flag that a sweep varies, over either a list or a range.
struct Parameter {
  std::string name{};  ///< As typed, without dashes before it.
  std::vector<std::string> values{};
  std::optional<Range> range{};
  FlagForm form = FlagForm::kValue;  ///< Any other requires is_boolean().

  /// Whether it has a list of values that each mean true or false.
  [[nodiscard]] bool is_boolean() const;
  /// The words that give a program `value`, written so that none is taken for another flag.
  [[nodiscard]] std::vector<std::string> arguments(const std::string& value) const;
  /// How many values there are; nothing for a range of reals.
  [[nodiscard]] std::optional<std::size_t> size() const;
  /// Requires index < size().
  [[nodiscard]] std::string value(std::size_t index) const;
  bool operator==(const Parameter&) const = default;
};

// Each of these throws UsageError, which starts with `source`: a flag, or a file's line.

/// `values` are taken as they are.
[[nodiscard]] Parameter list_parameter(std::string_view name, std::vector<std::string> values,
                                       const std::string& source);

/// `values` is "A,B,C", where "\," is a comma within a value, or "LOW..HIGH[:log][:POINTS]".
[[nodiscard]] Parameter parse_parameter(std::string_view name, std::string_view values,
                                        const std::string& source);

/// From "NAME=VALUES".
[[nodiscard]] Parameter parse_parameter(std::string_view assignment, const std::string& source);

}  // namespace lockstep::sweep
