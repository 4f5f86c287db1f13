#pragma once
#include <cstdint>
#include <memory>

#include "engine/optim/control_block.h"
#include "engine/optim/flat_parameters.h"

namespace lockstep {

class CollectiveScheduler;
class Group;

/// Sums one step's gradients over all micro-batches of all ranks.
class GradientExchange {
 public:
  virtual ~GradientExchange() = default;

  virtual void begin_step(std::int64_t slots) = 0;
  /// Announces that no backward pass follows the next one in this step.
  virtual void before_last_backward() {}
  /// Called for each of this rank's micro-batches in order, skipped ones too.
  virtual void after_micro_batch(std::int64_t /*slot*/) {}
  /// Called in its place for a filler, whose gradients are zeros.
  virtual void after_filler() {}
  /// Collective, after the collective scheduler is drained. Leaves the summed gradients in the
  /// buckets, and sums the control block, in which it marks the parameters that were used and
  /// kNotFinite.
  virtual void finish() = 0;
};

/// What a rank that waits for the others' gradients is said to wait in.
inline constexpr const char* kGradientExchange = "the gradient exchange";

/// All must outlive the exchange.
struct ExchangeParts {
  FlatParameters& parameters;
  ControlBlock& control;
  Group& group;
  CollectiveScheduler& collective_scheduler;
  bool compresses = false;  ///< Gradients cross the network as bfloat16.
};

/// All-reduces each bucket, during the last backward pass where the engine can.
[[nodiscard]] std::unique_ptr<GradientExchange> make_bucket_exchange(const ExchangeParts& parts);

/// Adds micro-batches in one fixed tree, so that the bits do not depend on the number of ranks.
[[nodiscard]] std::unique_ptr<GradientExchange> make_tree_exchange(const ExchangeParts& parts);

/// Leaves each rank the sum of its owned range alone, bucket by bucket during every backward pass.
[[nodiscard]] std::unique_ptr<GradientExchange> make_sharded_exchange(const ExchangeParts& parts);

}  // namespace lockstep
