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
  // As in Dataset.
  [[nodiscard]] virtual std::string fingerprint() const { return {}; }
  [[nodiscard]] virtual std::string contents_digest() const { return {}; }
  /// One pass, whose batches are on the rank's device.
  [[nodiscard]] virtual std::unique_ptr<Feed> open(const FeedOptions& options) = 0;
};

using DataSources = std::vector<std::shared_ptr<DataSource>>;

}  // namespace lockstep
