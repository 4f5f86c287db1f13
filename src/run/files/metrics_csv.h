#pragma once
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/os/files.h"
#include "base/os/unique_fd.h"

namespace lockstep {

class MetricsTable;

/// A run's metrics.csv: one header (step, epoch, then the metrics) and one row a step, in order.
/// Every call is thread-safe, and throws Error if the file cannot be written.
class MetricsCsv {
 public:
  /// Keeps the file's rows up to `resume_step`, and none if that is 0. A torn last line is dropped.
  MetricsCsv(Path file, std::int64_t resume_step);
  ~MetricsCsv();

  /// Adds the step's row, or merges `values` into it; a row keeps its first epoch. The kernel has
  /// the bytes on return, so SIGKILL loses nothing. A new name or an earlier step rewrites the
  /// file, atomically; otherwise this is one small write.
  void write(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& values);

  /// Makes all that was written durable. Does not hold up a `write` on another thread.
  void sync();

 private:
  [[nodiscard]] MetricsTable load() const;
  void store(MetricsTable table);
  void replace_end(std::string_view old_end, std::string_view new_end);

  const Path file_;
  std::mutex mutex_;
  std::shared_ptr<const UniqueFd> fd_;  ///< Shared, since `sync` may outlast a rewrite.
  std::unique_ptr<MetricsTable> tail_;  ///< The columns and the newest row; null after a failure.
  std::size_t size_ = 0;
};

}  // namespace lockstep
