#pragma once
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "engine/data/batching.h"

namespace lockstep {

class Group;

/// The fewest whole subtrees that cover `mine`, in a binary tree over `leaves` leaves.
[[nodiscard]] std::vector<Range> subtrees_of(Range mine, std::int64_t leaves);

/// Sums flat tensors, one for each leaf, in a binary tree whose shape depends on the number of
/// leaves alone. Leaves are dealt to the ranks as by `part_of`.
///
/// A rank adds up the whole subtrees that it holds. Each rank then takes one shard of every
/// subtree's sum, completes the tree for that shard, and shares it: the engine only moves bytes.
class TreeSum {
 public:
  /// Leaves are read from `workspace`, and the result is left there.
  TreeSum(at::Tensor workspace, Group& group);

  void begin(std::int64_t leaves);
  /// Takes this rank's next leaf from the workspace, which it may overwrite.
  void add_leaf(std::int64_t leaf);
  /// Collective.
  void finish(const char* name);

 private:
  struct Subtree {
    Range leaves;
    at::Tensor sum;
  };

  [[nodiscard]] Range leaves_of(int rank) const;
  [[nodiscard]] at::Tensor shard(const at::Tensor& whole, int rank) const;
  [[nodiscard]] std::vector<Subtree> swap_shards(const char* name);
  void push(std::vector<Subtree>& stack, Subtree subtree) const;

  at::Tensor workspace_;
  Group& group_;
  std::int64_t leaves_ = 0;
  std::vector<Subtree> held_;
  std::vector<at::Tensor> held_memory_;  // Kept from step to step, as is the next.
  std::vector<at::Tensor> received_memory_;
};

}  // namespace lockstep
