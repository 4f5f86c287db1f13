#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"

namespace lockstep::sweep {

struct Report {
  std::int64_t step = 0;
  double value = 0;
};

/// The values that one trial has given for the sweep's metric, in metrics.csv or else in its
/// output. The files belong to the program and may be half written, so no call throws for them.
class Reports {
 public:
  Reports(Path run_dir, std::string metric);

  /// A line without a step of its own is numbered from the program's start. A step that comes
  /// again replaces those from there on, which a resumed program has lost.
  void add_line(std::string_view line);
  /// The lines that follow are those of another start of the program.
  void restart() { printed_count_ = 0; }

  /// Reads metrics.csv again, if it has changed.
  void refresh();

  /// In order of step.
  [[nodiscard]] const std::vector<Report>& all() const {
    return written_.empty() ? printed_ : written_;
  }

  /// What the program left when it ended.
  struct Ending {
    std::optional<Report> result{};  ///< From summary.json or metrics.json, else the last report.
    std::string status{};            ///< Of summary.json, as is `error`.
    std::string error{};
    std::optional<std::int64_t> seed{};  ///< Only from a lockstep program.
    std::vector<std::string> other_metrics{};
  };
  [[nodiscard]] Ending ending() const;

 private:
  Path run_dir_;
  std::string metric_;
  std::vector<Report> printed_;
  std::int64_t printed_count_ = 0;
  std::vector<Report> written_;
  std::filesystem::file_time_type written_at_{};
  std::uintmax_t written_size_ = 0;
};

}  // namespace lockstep::sweep
