#pragma once
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <vector>

#include "engine/optim/control_block.h"

namespace lockstep {

class Group;

/// Leaves all ranks with the same buffers (batch-norm statistics, say) after each step. Only the
/// buffers that some rank changed cross between ranks; on a GPU, where looking would make the host
/// wait, all count as changed.
///
/// Normally rank 0's are the model's, as in DDP. With `deterministic`, every micro-batch starts
/// from the step's first values, and the results are averaged by sample count in a fixed order;
/// integer buffers take the first micro-batch's.
class BufferSync {
 public:
  struct Mode {
    bool deterministic = false;
    bool may_undo =
        false;  ///< A step in which a loss is not finite leaves the buffers as they were.
    bool counts_skipped = false;  ///< A micro-batch with no loss changes them like any other.
  };
  BufferSync(std::vector<at::Tensor> buffers, Group& group, Mode mode);

  [[nodiscard]] std::int64_t count() const { return std::ssize(buffers_); }

  /// Whether they are of the number, types and shapes that it has.
  [[nodiscard]] bool can_follow(const std::vector<at::Tensor>& buffers) const;
  /// For when the model has put other tensors in their places.
  void follow(std::vector<at::Tensor> buffers) { buffers_ = std::move(buffers); }

  void begin_step() { outcomes_.clear(); }
  void before_micro_batch();
  /// A skipped micro-batch counts as no samples, and what it did to the buffers is undone.
  void after_micro_batch(std::int64_t slot, std::int64_t samples, ControlBlock& control);
  void after_filler();
  /// Before the control block is summed.
  void mark_changes(ControlBlock& control);
  /// Collective, after it has been.
  void finish(const ControlBlock& control, std::int64_t slots);

 private:
  struct Outcome {
    std::int64_t slot;
    std::int64_t samples;
    std::map<std::size_t, at::Tensor> changed;
  };

  void take_rank_0s(const std::vector<std::size_t>& changed);
  void average(const std::vector<std::size_t>& changed, std::int64_t slots, std::int64_t samples);

  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> agreed_;  // Contiguous copies of the values at the last agreement.
  std::vector<at::Tensor> before_;  // Likewise, from before this micro-batch.
  Group& group_;
  bool deterministic_;
  bool may_undo_;
  bool counts_skipped_;
  std::vector<Outcome> outcomes_;
};

}  // namespace lockstep
