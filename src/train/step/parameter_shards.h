#pragma once
#include <lockstep/data.h>
#include <lockstep/sharded.h>

#include <map>
#include <memory>
#include <vector>

#include "engine/comm/collective_scheduler.h"
#include "engine/optim/flat_parameters.h"

namespace lockstep {

struct Blocks;

/// fsdp: keeps only this rank's shard of each block's parameters, and gathers a block for as long
/// as its forward or backward pass needs it. The model is whole until `divide`.
class ParameterShards {
 public:
  ParameterShards(const Blocks& blocks, FlatParameters& flat, Group& group,
                  CollectiveScheduler& collective_scheduler);
  ParameterShards(const ParameterShards&) = delete;
  ParameterShards& operator=(const ParameterShards&) = delete;
  ~ParameterShards();

  [[nodiscard]] bool is_divided() const { return divided_; }
  /// Takes this rank's shards from the whole parameters, and frees those.
  void divide();
  /// Collective. The inverse.
  void make_whole();

  /// Frees the blocks that a backward pass has left gathered.
  void after_micro_batch();
  /// Collective. On rank 0, replaces the divided parameters in `tensors` with whole host copies.
  void fill_in(NamedTensors& tensors);
  /// Removes them from `tensors`.
  void leave_out(NamedTensors& tensors) const;

 private:
  struct Block {
    detail::ShardedBlock* wrapper = nullptr;
    std::vector<std::size_t> buckets{};
    int in_forward = 0;
    bool in_backward = false;
    bool is_whole = true;
  };

  void need(std::size_t index);
  void after_forward(std::size_t index, const std::vector<at::Tensor>& outputs);
  void gather(Block& block);
  void free_unless_needed(Block& block);
  void show(const Block& block, bool whole);

  FlatParameters& flat_;
  Group& group_;
  CollectiveScheduler& collective_scheduler_;
  std::vector<Block> blocks_;
  std::vector<at::Tensor> placeholders_;  // By parameter: its shape, but an error to read.
  std::map<const void*, std::size_t> parameter_of_;
  std::shared_ptr<ParameterShards*> self_;  // Graphs may outlive this object.
  bool divided_ = false;
};

}  // namespace lockstep
