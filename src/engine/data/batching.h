#pragma once
#include <lockstep/options.h>

#include <cstdint>
#include <optional>

namespace lockstep {

inline constexpr std::int64_t kDefaultBatch = 64;

[[nodiscard]] constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

/// A half-open range.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  [[nodiscard]] std::int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Part `index` of `whole` cut into `parts` that differ in size by at most one. The first part is
/// empty only if `whole` is.
[[nodiscard]] Range part_of(Range whole, std::int64_t index, std::int64_t parts);

/// How samples are grouped. A step takes `global` of them, cut into as few micro-batches of at most
/// `micro` as will do, and these are dealt to the ranks in order.
struct Batching {
  std::int64_t global = 1;
  std::int64_t micro = 1;
  std::int64_t batches_per_step = 1;  ///< accumulate_grad_batches

  [[nodiscard]] std::int64_t micro_batches(std::int64_t samples) const {
    return divide_up(samples, micro);
  }
  /// Limits and intervals count batches, as in Lightning: a step's share of all ranks' samples.
  [[nodiscard]] std::int64_t batches_in(std::int64_t samples) const;
  [[nodiscard]] std::int64_t samples_in(std::int64_t batches) const;
};

/// `recorded_global` is a resumed run's global batch, which it keeps on any number of ranks.
[[nodiscard]] Batching choose_batching(const TrainerOptions& options, int world_size,
                                       std::optional<std::int64_t> recorded_global = {});

/// How many of `available` batches `limit` allows; nothing where neither sets a bound. Throws
/// UsageError, naming `flag`, for a fraction of a stream or one that rounds down to no batch.
[[nodiscard]] std::optional<std::int64_t> limit_batches(const BatchLimit& limit,
                                                        std::optional<std::int64_t> available,
                                                        const char* flag);

}  // namespace lockstep
