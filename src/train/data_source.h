#pragma once
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/data/feed.h"

namespace lockstep {

/// All that the loops know of a set of samples. They never look into its batches.
class DataSource {
 public:
  virtual ~DataSource() = default;
  /// Nothing for a stream.
  [[nodiscard]] virtual std::optional<std::int64_t> size() const = 0;
  /// The samples that each unit of `size`, and of the batching, stands for.
  [[nodiscard]] virtual std::int64_t unit() const { return 1; }
  /// For messages and the run's record, if `size` and `fingerprint` do not say it well.
  [[nodiscard]] virtual std::string description() const { return {}; }
  // As in Dataset.
  [[nodiscard]] virtual std::string fingerprint() const { return {}; }
  [[nodiscard]] virtual std::string contents_digest() const { return {}; }
  /// One pass, whose batches are on the rank's device.
  [[nodiscard]] virtual std::unique_ptr<Feed> open(const FeedOptions& options) = 0;
};

using DataSources = std::vector<std::shared_ptr<DataSource>>;

}  // namespace lockstep
