#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// The contents of metrics.csv, and its text. Touches no file.
///
/// A metric's name is written after an apostrophe where a spreadsheet would take it for a formula,
/// and where it is "step" or "epoch".
class MetricsTable {
 public:
  MetricsTable() = default;
  /// Reads what `text()` wrote, also after an editor, a spreadsheet or pandas saved it again.
  /// A torn last line is dropped, and so is any other line that is no step's row.
  explicit MetricsTable(std::string_view text);

  /// Calls `visit(name, step, value)` for each number that the constructor would read, in the order
  /// of the text, and keeps none.
  static void scan(std::string_view text,
                   const std::function<void(const std::string&, std::int64_t, double)>& visit);

  /// Whether the text had lines, other than a torn last one, that were not understood.
  [[nodiscard]] bool skipped_lines() const { return skipped_lines_; }
  [[nodiscard]] bool has_columns_for(const std::map<std::string, double>& values) const;
  [[nodiscard]] std::optional<std::int64_t> newest_step() const;
  /// By step, the numbers in the column `name`.
  [[nodiscard]] std::map<std::int64_t, double> series(const std::string& name) const;

  void merge(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& values);
  void drop_after(std::int64_t step);
  void keep_only_newest();

  [[nodiscard]] std::string text() const;
  /// The last line of `text()`; empty if there are no rows.
  [[nodiscard]] std::string newest_line() const;

 private:
  struct Row {
    std::string epoch{};
    std::vector<std::string> cells{};  ///< As written. May be fewer than the columns.
  };

  using RowReader = std::function<void(const std::vector<std::string>& cells,
                                       const std::vector<std::size_t>& columns, char separator)>;

  void read(std::string_view text, const RowReader& on_row);
  std::size_t column(const std::string& name);
  void read_row(const std::vector<std::string>& cells, const std::vector<std::size_t>& columns,
                char separator);
  [[nodiscard]] std::string format_row(std::int64_t step, const Row& row) const;

  std::vector<std::string> names_;
  std::map<std::string, std::size_t> columns_;
  std::map<std::int64_t, Row> rows_;
  bool skipped_lines_ = false;
};

}  // namespace lockstep
