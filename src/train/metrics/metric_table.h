#pragma once
#include <lockstep/metrics.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "train/metrics/exact_sum.h"

namespace lockstep {

/// One or more values logged at once.
struct Observation {
  double sum = 0;  ///< Of the values; for a mean, each times its weight.
  double weight = 0;
  double lowest = 0;
  double highest = 0;
};

/// Running metrics by name. However values are divided among tables, merging gives the same bits.
class MetricTable {
 public:
  /// A name keeps only the values of the latest `step` that it was given.
  /// Throws Error if it was reduced in another way before.
  void add(const std::string& name, const Observation& observation, Reduce reduce,
           std::int64_t step = 0);
  void merge(const MetricTable& other);
  void erase(const std::string& name) { entries_.erase(name); }
  void clear() { entries_.clear(); }

  /// All values, or those of one step.
  [[nodiscard]] Metrics values(std::optional<std::int64_t> step = {}) const;

  /// CBOR, as checkpoints hold it.
  [[nodiscard]] std::string encode() const;
  [[nodiscard]] static MetricTable decode(const std::string& bytes);

 private:
  struct Entry {
    Reduce reduce = Reduce::kMean;
    std::int64_t step = -1;
    ExactSum sum;
    ExactSum weight;
    double lowest = 0;
    double highest = 0;
  };

  /// Null if the entry is of a later step.
  Entry* widen(const std::string& name, Reduce reduce, std::int64_t step, double lowest,
               double highest);

  std::map<std::string, Entry> entries_;
};

}  // namespace lockstep
