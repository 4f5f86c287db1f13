#pragma once
#include <lockstep/limits.h>

#include <cstdint>
#include <optional>
#include <vector>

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

/// One micro-batch of a step.
struct Slot {
  Range samples;            ///< Counted from the step's first.
  std::int64_t number = 0;  ///< Among the step's micro-batches on all ranks.
  std::int64_t round = 0;   ///< Ranks' micro-batches of the same round run side by side.
};

/// How samples are grouped. A step takes `global` of them, cut into as few micro-batches of at most
/// `micro` as will do, and these are dealt to the ranks in order.
struct Batching {
  std::int64_t global = 1;
  std::int64_t micro = 1;
  std::int64_t batches_per_step = 1;  ///< accumulate_grad_batches
  /// Above 0 if ranks see each other's samples, as with --sync-batchnorm and dp. A step is then
  /// first cut into rounds of at most so many samples, and each round is cut among the ranks. So
  /// which samples meet does not depend on the number of ranks. At most `micro` times that number.
  std::int64_t joint = 0;

  [[nodiscard]] std::int64_t micro_batches(std::int64_t samples) const {
    return divide_up(samples, micro);
  }
  /// A bound on the slots' numbers in a step of `samples`.
  [[nodiscard]] std::int64_t slot_count(std::int64_t samples) const;
  /// The micro-batches that `rank` takes in such a step, in order.
  [[nodiscard]] std::vector<Slot> slots_of(int rank, int world_size, std::int64_t samples) const;
  /// Limits and intervals count batches, as in Lightning: a step's share of all ranks' samples.
  [[nodiscard]] std::int64_t batches_in(std::int64_t samples) const;
  [[nodiscard]] std::int64_t samples_in(std::int64_t batches) const;
};

/// What the user asks for. The Trainer options of the same names say what each means.
struct BatchRequest {
  std::optional<std::int64_t> batch_size{};
  std::optional<std::int64_t> global_batch_size{};
  std::optional<std::int64_t> micro_batch_size{};
  std::int64_t accumulate_grad_batches = 1;
  bool deterministic = false;
  bool sync_batchnorm = false;
  bool batch_is_a_nodes = false;  ///< dp and ddp2.
  bool may_span_nodes = false;    ///< ddp2.
};

[[nodiscard]] Batching choose_batching(const BatchRequest& request, int world_size);

/// For a resumed run, which keeps its global batch on any number of ranks. It keeps the samples
/// that ranks see jointly too, if --micro-batch-size allows, and otherwise takes no more memory.
[[nodiscard]] Batching continue_batching(const BatchRequest& request, int world_size,
                                         const Batching& before, int world_size_before);

/// How many of `available` batches `limit` allows; nothing where neither sets a bound. Throws
/// UsageError, naming `flag`, for a fraction of a stream or one that rounds down to no batch.
[[nodiscard]] std::optional<std::int64_t> limit_batches(const BatchLimit& limit,
                                                        std::optional<std::int64_t> available,
                                                        const char* flag);

}  // namespace lockstep
