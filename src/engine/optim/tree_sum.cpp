#include "engine/optim/tree_sum.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>

#include "engine/comm/group.h"

namespace lockstep {
namespace {

/// Whether `right`, which follows `left`, is its sibling. A node with no right child stands for its
/// left one, which is why a short subtree at the very end can be a sibling too.
bool are_siblings(Range left, Range right, std::int64_t leaves) {
  const std::int64_t width = left.size();
  return std::has_single_bit(static_cast<std::uint64_t>(width)) && left.begin % (2 * width) == 0 &&
         right.end == std::min(left.begin + 2 * width, leaves);
}

const at::Tensor& reused(std::vector<at::Tensor>& memory, std::size_t index,
                         const at::Tensor& like) {
  while (memory.size() <= index) memory.push_back(at::empty(like.sizes(), like.options()));
  return memory[index];
}

}  // namespace

std::vector<Range> subtrees_of(Range mine, std::int64_t leaves) {
  std::vector<Range> subtrees;
  for (std::int64_t leaf = mine.begin; leaf < mine.end; ++leaf) {
    Range subtree{leaf, leaf + 1};
    while (!subtrees.empty() && are_siblings(subtrees.back(), subtree, leaves)) {
      subtree.begin = subtrees.back().begin;
      subtrees.pop_back();
    }
    subtrees.push_back(subtree);
  }
  return subtrees;
}

TreeSum::TreeSum(at::Tensor workspace, Group& group)
    : workspace_(std::move(workspace)), group_(group) {}

void TreeSum::begin(std::int64_t leaves) {
  leaves_ = leaves;
  held_.clear();
}

Range TreeSum::leaves_of(int rank) const { return part_of({0, leaves_}, rank, group_.size()); }

at::Tensor TreeSum::shard(const at::Tensor& whole, int rank) const {
  const Range range = part_of({0, whole.numel()}, rank, group_.size());
  return whole.slice(0, range.begin, range.end);
}

void TreeSum::push(std::vector<Subtree>& stack, Subtree subtree) const {
  while (!stack.empty() && are_siblings(stack.back().leaves, subtree.leaves, leaves_)) {
    subtree = {{stack.back().leaves.begin, subtree.leaves.end}, stack.back().sum.add_(subtree.sum)};
    stack.pop_back();
  }
  stack.push_back(std::move(subtree));
}

void TreeSum::add_leaf(std::int64_t leaf) {
  push(held_, {{leaf, leaf + 1}, workspace_});
  Subtree& newest = held_.back();
  const bool workspace_is_needed = leaf + 1 < leaves_of(group_.rank()).end;
  if (workspace_is_needed && newest.sum.is_same(workspace_)) {
    newest.sum = reused(held_memory_, held_.size() - 1, workspace_).copy_(workspace_);
  }
}

/// This rank's shard of every rank's subtrees, in leaf order.
std::vector<TreeSum::Subtree> TreeSum::swap_shards(const char* name) {
  const int me = group_.rank();
  const at::Tensor my_shard = shard(workspace_, me);
  std::vector<std::vector<Subtree>> by_rank(group_.size());
  std::size_t rounds = 0;
  std::size_t received = 0;
  for (int rank = 0; rank < group_.size(); ++rank) {
    for (const Range leaves : subtrees_of(leaves_of(rank), leaves_)) {
      by_rank[rank].push_back({leaves, rank == me
                                           ? shard(held_[by_rank[rank].size()].sum, me)
                                           : reused(received_memory_, received++, my_shard)});
    }
    rounds = std::max(rounds, by_rank[rank].size());
  }
  const at::Tensor nothing = my_shard.slice(0, 0, 0);
  for (std::size_t round = 0; round < rounds; ++round) {
    std::vector<at::Tensor> sends(group_.size(), nothing);
    std::vector<at::Tensor> receives(group_.size(), nothing);
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (round < held_.size()) sends[rank] = shard(held_[round].sum, rank);
      if (round < by_rank[rank].size()) receives[rank] = by_rank[rank][round].sum;
    }
    group_.all_to_all(name, sends, receives);
  }
  std::vector<Subtree> all;
  for (auto& subtrees : by_rank) std::ranges::move(subtrees, std::back_inserter(all));
  return all;
}

void TreeSum::finish(const char* name) {
  std::vector<Subtree> stack;
  for (Subtree& subtree : swap_shards(name)) push(stack, std::move(subtree));
  std::vector<at::Tensor> shards;
  shards.reserve(group_.size());
  for (int rank = 0; rank < group_.size(); ++rank) shards.push_back(shard(workspace_, rank));
  const at::Tensor mine = shards[group_.rank()].copy_(stack.front().sum);
  group_.all_to_all(name, std::vector(group_.size(), mine), shards);
}

}  // namespace lockstep
