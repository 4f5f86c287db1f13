#pragma once
#include <lockstep/data.h>
#include <lockstep/sharded.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/comm/collective_scheduler.h"
#include "engine/comm/engine.h"
#include "engine/optim/flat_parameters.h"

namespace lockstep {

struct Blocks;

/// fsdp: keeps only this rank's shard of each block's parameters, and gathers a block for as long
/// as its forward or backward pass needs it. On a GPU, the block that came next the last time is
/// fetched meanwhile. The model is whole until `divide`.
class ParameterShards {
 public:
  /// With `narrows`, a step's passes get float32 blocks rounded to bfloat16, as they travel.
  ParameterShards(const Blocks& blocks, FlatParameters& flat, Group& group,
                  CollectiveScheduler& collective_scheduler, bool narrows);
  ParameterShards(const ParameterShards&) = delete;
  ParameterShards& operator=(const ParameterShards&) = delete;
  ~ParameterShards();

  [[nodiscard]] bool is_divided() const { return divided_; }
  /// Takes this rank's shards from the whole parameters, and frees those.
  void divide();
  /// Collective. The inverse.
  void make_whole();

  /// Frees the blocks that a pass has left gathered, or fetched ahead.
  void after_micro_batch();
  /// Collective. On rank 0, replaces the divided parameters in `tensors` with whole host copies.
  void fill_in(NamedTensors& tensors);
  /// Removes them from `tensors`.
  void leave_out(NamedTensors& tensors) const;

 private:
  enum Pass : std::uint8_t { kForward, kBackward };
  struct Block {
    detail::ShardedBlock* wrapper = nullptr;
    std::vector<std::size_t> buckets{};
    int in_forward = 0;
    bool in_backward = false;
    bool is_whole = true;  ///< Its parameters can be read.
    std::vector<Wait> arrivals{};
    std::array<std::optional<std::size_t>, 2> successor{};  ///< In each Pass.
  };

  void need(std::size_t index, Pass pass);
  void note_order(std::optional<std::pair<std::size_t, Pass>> now);
  void serve(const CollectiveScheduler::Operation& operation);
  void take_if_needed(Block& block);
  void after_forward(std::size_t index, const std::vector<at::Tensor>& outputs);
  void gather(Block& block);
  void start_gather(Block& block, bool narrows);
  void finish_gather(Block& block);
  void free_unless_needed(Block& block);
  void show(const Block& block, bool whole);

  FlatParameters& flat_;
  Group& group_;
  CollectiveScheduler& collective_scheduler_;
  std::vector<Block> blocks_;
  std::vector<at::Tensor> placeholders_;  // By parameter: its shape, but an error to read.
  std::map<const void*, std::size_t> parameter_of_;
  std::shared_ptr<ParameterShards*> self_;  // Graphs may outlive this object.
  std::optional<std::pair<std::size_t, Pass>> last_needed_;
  std::optional<std::size_t> ahead_;  // The block that is on its way, and not yet whole.
  bool fetches_ahead_;
  bool narrows_;
  bool divided_ = false;
};

}  // namespace lockstep
