#pragma once
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"
#include "base/os/unique_fd.h"

namespace lockstep {

/// Calls `visit(name, step, value)` for each number in the text of a metrics.csv: any
/// comma-separated table whose first line names a `step` column. Passes over a torn last line and
/// whatever is no step's row.
void scan_metrics(std::string_view text,
                  const std::function<void(const std::string&, std::int64_t, double)>& visit);

/// A run's metrics.csv: one header (step, epoch, then the metrics) and one row a step, in order.
/// A name is written after an apostrophe where a spreadsheet would take it for a formula, and where
/// it is "step" or "epoch".
///
/// The text is held in memory too, so that a file which is removed or changed during the run can be
/// put back. Every call is thread-safe, and throws Error if the file cannot be written.
class MetricsCsv {
 public:
  /// Keeps the file's rows up to `resume_step`, and none if that is 0. A torn last line is dropped.
  /// A file that holds anything else than this class writes is first copied aside.
  MetricsCsv(Path file, std::int64_t resume_step);

  /// Adds the step's row, or merges `values` into it; a row keeps its first epoch. The kernel has
  /// the bytes on return, so SIGKILL loses nothing. A new name or an earlier step rewrites the
  /// file, atomically; otherwise this is one small write.
  void write(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& values);

  /// Makes all that was written durable. Does not hold up a `write` on another thread for that.
  void sync();

 private:
  /// Takes the columns and rows of `old`. False if it has anything but those.
  bool take_over(std::string_view old, std::int64_t resume_step);
  void add_columns(const std::map<std::string, double>& values);
  void set_aside(std::string_view text, const char* reason) const;
  void restore_if_changed(bool look_at_path);
  void store();
  void replace_last_row(std::size_t offset, const std::string& row);

  const Path file_;
  std::mutex mutex_;
  std::map<std::string, std::size_t> columns_;  ///< Of the metrics, from 2.
  std::string text_ = "step,epoch\n";
  std::size_t header_size_ = text_.size();
  std::shared_ptr<const UniqueFd> fd_;  ///< Shared, since `sync` may outlast a rewrite.
  std::size_t stored_size_ = 0;
  bool is_stored_ = false;  ///< False while the file lags behind `text_`.
};

}  // namespace lockstep
