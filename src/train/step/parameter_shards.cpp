#include "train/step/parameter_shards.h"

#include <c10/core/GradMode.h>
#include <lockstep/error.h>

#include "engine/comm/group.h"
#include "engine/optim/copy_to_host.h"
#include "engine/torch_compat/storage.h"
#include "train/model.h"

namespace lockstep {
namespace {

constexpr const char* kBlockGather = "gathering a Sharded block";
constexpr const char* kRemedy =
    "call forward on the Sharded<M> itself, in a step; elsewhere, use "
    "Trainer::with_whole_parameters";

at::Tensor placeholder_for(const FlatParameter& parameter) {
  return torch_compat::unreadable_like(
      parameter.values,
      parameter.name +
          " was read while --strategy fsdp had it divided among the ranks\n  fix: " + kRemedy);
}

}  // namespace

ParameterShards::ParameterShards(const Blocks& blocks, FlatParameters& flat, Group& group,
                                 CollectiveScheduler& collective_scheduler, bool narrows)
    : flat_(flat),
      group_(group),
      collective_scheduler_(collective_scheduler),
      placeholders_(flat.parameters().size()),
      self_(std::make_shared<ParameterShards*>(this)),
      fetches_ahead_(group.size() > 1 && !flat.buckets()[0].values.is_cpu()),
      narrows_(narrows && fetches_ahead_) {
  for (detail::ShardedBlock* const wrapper : blocks.wrappers) blocks_.push_back({wrapper});
  for (std::size_t index = 0; index < flat.buckets().size(); ++index) {
    const Bucket& bucket = flat.buckets()[index];
    if (bucket.block == kNoBlock) continue;
    blocks_[bucket.block].buckets.push_back(index);
    for (std::int64_t i = bucket.parameters.begin; i < bucket.parameters.end; ++i) {
      placeholders_[i] = placeholder_for(flat.parameters()[i]);
      for (const at::Tensor& handle : flat.parameters()[i].handles) {
        parameter_of_[handle.unsafeGetTensorImpl()] = i;
      }
    }
  }
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    if (blocks_[index].buckets.empty()) continue;
    blocks_[index].wrapper->before_forward = [this, index] {
      ++blocks_[index].in_forward;
      need(index, kForward);
    };
    blocks_[index].wrapper->after_forward = [this, index](const std::vector<at::Tensor>& outputs) {
      after_forward(index, outputs);
    };
  }
  collective_scheduler.offer(
      CollectiveScheduler::kGatherBlock,
      [this](const CollectiveScheduler::Operation& operation) { serve(operation); });
  // Whatever reads a weight in the backward pass also adds to its gradient.
  flat.listen([this](std::size_t parameter, bool completes_bucket) {
    const int index = flat_.buckets()[flat_.parameters()[parameter].bucket].block;
    if (!completes_bucket || index == kNoBlock) return;
    Block& block = blocks_[index];
    if (!std::ranges::all_of(block.buckets,
                             [&](std::size_t one) { return flat_.is_complete(one); }))
      return;
    block.in_backward = false;
    free_unless_needed(block);
  });
}

ParameterShards::~ParameterShards() {
  collective_scheduler_.offer(CollectiveScheduler::kGatherBlock, {});
  for (const Block& block : blocks_) {
    block.wrapper->before_forward = nullptr;
    block.wrapper->after_forward = nullptr;
  }
}

void ParameterShards::divide() {
  if (std::exchange(divided_, true)) return;
  const c10::NoGradGuard no_grad;
  flat_.reclaim(/*blocks_are_whole=*/true);
  for (Block& block : blocks_) {
    for (const std::size_t index : block.buckets) {
      const Bucket& bucket = flat_.buckets()[index];
      torch_compat::ensure_memory(bucket.owned_values);
      bucket.owned_values.copy_(bucket.values.slice(0, bucket.owned.begin, bucket.owned.end));
    }
    free_unless_needed(block);
  }
}

void ParameterShards::make_whole() {
  if (!std::exchange(divided_, false)) return;
  const c10::NoGradGuard no_grad;
  for (Block& block : blocks_) {
    gather(block);
    for (const std::size_t index : block.buckets)
      torch_compat::free_memory(flat_.buckets()[index].owned_values);
  }
}

void ParameterShards::after_micro_batch() {
  for (Block& block : blocks_) {
    block.in_backward = false;
    block.in_forward = 0;
    free_unless_needed(block);
  }
  if (ahead_) take_if_needed(blocks_[*ahead_]);
  note_order(std::nullopt);
}

void ParameterShards::fill_in(NamedTensors& tensors) {
  if (!divided_) return;
  const c10::NoGradGuard no_grad;
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    gather(blocks_[index]);
    for (auto& [name, tensor] : tensors) {
      const auto found = parameter_of_.find(tensor.unsafeGetTensorImpl());
      if (group_.rank() != 0 || found == parameter_of_.end()) continue;
      const Bucket& bucket = flat_.buckets()[flat_.parameters()[found->second].bucket];
      if (std::cmp_equal(bucket.block, index)) tensor = copy_to_host(tensor);
    }
    free_unless_needed(blocks_[index]);
  }
}

void ParameterShards::leave_out(NamedTensors& tensors) const {
  std::erase_if(tensors, [&](const auto& entry) {
    return divided_ && parameter_of_.contains(entry.second.unsafeGetTensorImpl());
  });
}

// Fetching ahead rides on this request, so that ranks meet exactly where they would without it.
void ParameterShards::need(std::size_t index, Pass pass) {
  const Block& block = blocks_[index];
  if (block.is_whole) return;
  if (!collective_scheduler_.in_round())
    throw Error("a Sharded block was run outside a step", kRemedy);
  if (fetches_ahead_) note_order({{index, pass}});
  const std::optional<std::size_t> next = block.successor.at(pass);
  const bool wants_next = next && !blocks_[*next].is_whole;
  collective_scheduler_.ask(
      CollectiveScheduler::kGatherBlock, static_cast<std::int64_t>(index),
      {ahead_ == index ? 0 : 1, wants_next ? static_cast<std::int64_t>(*next) : kNoBlock});
}

void ParameterShards::note_order(std::optional<std::pair<std::size_t, Pass>> now) {
  const auto last = std::exchange(last_needed_, now);
  if (!last) return;
  const bool follows = now && now->second == last->second && now->first != last->first;
  blocks_[last->first].successor.at(last->second) =
      follows ? std::optional(now->first) : std::nullopt;
}

// Each rank that asks says whether it lacks the block, and which it expects to need next.
void ParameterShards::serve(const CollectiveScheduler::Operation& operation) {
  bool is_lacked = false;
  std::int64_t next = kNoBlock;
  for (const auto& amounts : operation.askers) {
    is_lacked = is_lacked || (amounts && (*amounts)[0] != 0);
    if (amounts && next == kNoBlock) next = (*amounts)[1];
  }
  const bool asked = operation.askers[group_.rank()].has_value();
  const auto fetch = [&](std::size_t index) {
    start_gather(blocks_[index], narrows_);
    if (ahead_ != index) take_if_needed(blocks_[index]);
  };
  if (asked && ahead_) take_if_needed(blocks_[*ahead_]);
  if (is_lacked) fetch(operation.subject);
  if (next == kNoBlock) return;
  if (asked && !blocks_[next].is_whole) ahead_ = next;
  fetch(next);
}

void ParameterShards::take_if_needed(Block& block) {
  finish_gather(block);
  free_unless_needed(block);
}

void ParameterShards::after_forward(std::size_t index, const std::vector<at::Tensor>& outputs) {
  const auto before_backward = [self = std::weak_ptr(self_),
                                index](const at::TensorBase& /*gradient*/) {
    const auto shards = self.lock();
    if (!shards || !(*shards)->divided_) return;
    (*shards)->blocks_[index].in_backward = true;
    (*shards)->need(index, kBackward);
  };
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || !output.grad_fn()) continue;
    output.register_hook(before_backward);
    // Changing a view in place takes the view's own node out of the graph.
    if (output.is_view() && output._base().grad_fn()) output._base().register_hook(before_backward);
  }
  --blocks_[index].in_forward;
  free_unless_needed(blocks_[index]);
}

void ParameterShards::gather(Block& block) {
  if (!block.arrivals.empty()) finish_gather(block);  // A rounded one must not land after this.
  start_gather(block, /*narrows=*/false);
  finish_gather(block);
}

void ParameterShards::start_gather(Block& block, bool narrows) {
  for (const std::size_t index : block.buckets) {
    const Bucket& bucket = flat_.buckets()[index];
    torch_compat::ensure_memory(bucket.values);
    if (!narrows || bucket.values.scalar_type() != at::kFloat) {
      block.arrivals.push_back(
          group_.start_all_gather(kBlockGather, bucket.values, bucket.owned_values));
      continue;
    }
    const at::Tensor part = bucket.owned_values.to(at::kBFloat16);
    const at::Tensor whole = part.new_empty(bucket.values.sizes());
    block.arrivals.push_back(group_.start_all_gather(kBlockGather, whole, part));
    block.arrivals.emplace_back(
        [whole, values = bucket.values.variable_data()] { values.copy_(whole); });
  }
}

void ParameterShards::finish_gather(Block& block) {
  for (const Wait& wait : std::exchange(block.arrivals, {})) wait();
  if (ahead_ && &blocks_[*ahead_] == &block) ahead_.reset();
  if (!std::exchange(block.is_whole, true)) show(block, true);
}

void ParameterShards::free_unless_needed(Block& block) {
  if (!divided_ || !block.is_whole || block.in_forward > 0 || block.in_backward) return;
  block.is_whole = false;
  show(block, false);
  for (const std::size_t index : block.buckets)
    torch_compat::free_memory(flat_.buckets()[index].values);
}

void ParameterShards::show(const Block& block, bool whole) {
  for (const std::size_t index : block.buckets) {
    const Range range = flat_.buckets()[index].parameters;
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      const FlatParameter& parameter = flat_.parameters()[i];
      for (const at::Tensor& handle : parameter.handles) {
        handle.set_data(whole ? parameter.values : placeholders_[i]);
      }
    }
  }
}

}  // namespace lockstep
