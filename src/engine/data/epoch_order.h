#pragma once
#include <cstdint>
#include <vector>

namespace lockstep {

/// The order in which one epoch visits a dataset. It depends on its arguments alone, so every rank,
/// world size and restart agrees on it; stored runs rely on that across releases too.
/// Immutable, and safe to share between threads.
class EpochOrder {
 public:
  [[nodiscard]] static EpochOrder sequential() { return {}; }
  /// A permutation of [0, size), computed as needed in constant memory.
  [[nodiscard]] static EpochOrder shuffled(std::uint64_t key, std::int64_t size);
  /// Independent draws in proportion to `weights`. Throws UsageError unless these are finite, not
  /// negative, and not all zero.
  [[nodiscard]] static EpochOrder weighted(std::uint64_t key, std::vector<double> weights);

  /// Requires 0 <= position < size.
  [[nodiscard]] std::int64_t sample_at(std::int64_t position) const;

 private:
  std::uint64_t key_ = 0;
  std::uint64_t shuffled_size_ = 0;
  std::vector<double> cumulative_weights_;
};

}  // namespace lockstep
