#include "engine/data/batching.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

namespace lockstep {
namespace {

Batching cut_global_batch(const BatchRequest& request, int world_size, std::int64_t global) {
  const std::int64_t accumulate = request.accumulate_grad_batches;
  const std::int64_t batch = divide_up(global, accumulate);
  std::int64_t micro = request.deterministic ? batch : divide_up(batch, world_size);
  if (request.micro_batch_size) {
    micro = std::min(micro, *request.micro_batch_size);
  } else if (request.deterministic) {
    micro = std::min(micro, std::clamp<std::int64_t>(divide_up(global, 4), 2, 32));
  }
  // Resumed on fewer ranks, each takes more micro-batches rather than more memory. Synchronised
  // batch norm would then see fewer samples.
  if (request.batch_size && !request.sync_batchnorm) micro = std::min(micro, *request.batch_size);
  const bool is_joint =
      !request.deterministic && (request.sync_batchnorm || request.batch_is_a_nodes);
  return {.global = global,
          .micro = micro,
          .batches_per_step = accumulate,
          .joint = is_joint ? std::min(batch, micro * world_size) : 0};
}

}  // namespace

Range part_of(Range whole, std::int64_t index, std::int64_t parts) {
  return {whole.begin + divide_up(index * whole.size(), parts),
          whole.begin + divide_up((index + 1) * whole.size(), parts)};
}

std::int64_t Batching::batches_in(std::int64_t samples) const {
  return divide_up(samples * batches_per_step, global);
}

std::int64_t Batching::samples_in(std::int64_t batches) const {
  return divide_up(batches * global, batches_per_step);
}

std::int64_t Batching::slot_count(std::int64_t samples) const {
  if (joint == 0) return micro_batches(samples);
  return divide_up(samples, joint) * micro_batches(std::min(samples, joint));
}

std::vector<Slot> Batching::slots_of(int rank, int world_size, std::int64_t samples) const {
  std::vector<Slot> slots;
  const std::int64_t rounds = joint == 0 ? 1 : divide_up(samples, joint);
  for (std::int64_t round = 0; round < rounds; ++round) {
    const Range shared = part_of({0, samples}, round, rounds);
    const std::int64_t parts = micro_batches(shared.size());
    const Range mine = part_of({0, parts}, rank, world_size);
    for (std::int64_t part = mine.begin; part < mine.end; ++part) {
      // A rank has at most one part of a joint round. Otherwise, each of its parts is a round.
      slots.push_back({.samples = part_of(shared, part, parts),
                       .number = part * rounds + round,
                       .round = round + part - mine.begin});
    }
  }
  return slots;
}

Batching choose_batching(const BatchRequest& request, int world_size) {
  const std::int64_t sharers =
      request.accumulate_grad_batches * (request.deterministic ? 1 : world_size);
  return cut_global_batch(
      request, world_size,
      request.global_batch_size.value_or(request.batch_size.value_or(kDefaultBatch) * sharers));
}

Batching continue_batching(const BatchRequest& request, int world_size, const Batching& before,
                           int world_size_before) {
  Batching batching = cut_global_batch(request, world_size, before.global);
  if (batching.joint > 0) {
    // The first release cut such steps otherwise. On as many ranks, its runs keep their bits.
    if (before.joint == 0 && world_size == world_size_before && batching.micro == before.micro) {
      return before;
    }
    // ddp2 joins the samples of a node, which the options fix on any number of nodes.
    const bool joins_by_node = request.may_span_nodes && !request.sync_batchnorm;
    if (joins_by_node && world_size != world_size_before) return batching;
    const std::int64_t joint_before =
        before.joint > 0 ? before.joint : before.micro * world_size_before;
    batching.joint = std::min(batching.joint, joint_before);
    batching.micro = divide_up(batching.joint, world_size);
  } else if (!request.micro_batch_size) {
    // No more memory than before and, on as many ranks, the very same cut.
    const bool same_cut = request.deterministic || world_size == world_size_before;
    batching.micro = same_cut ? before.micro : std::min(batching.micro, before.micro);
  }
  return batching;
}

std::optional<std::int64_t> limit_batches(const BatchLimit& limit,
                                          std::optional<std::int64_t> available, const char* flag) {
  if (const auto* count = std::get_if<std::int64_t>(&limit)) {
    return std::min(*count, available.value_or(*count));
  }
  const double fraction = std::get<double>(limit);
  if (fraction > 1) return limit_batches(static_cast<std::int64_t>(fraction), available, flag);
  if (fraction == 1) return available;
  if (fraction == 0) return 0;
  if (!available) {
    throw UsageError(
        fmt::format("--{} is {}, but a stream has no length to take a fraction of", flag, fraction),
        "give a whole number of batches");
  }
  const auto count = static_cast<std::int64_t>(fraction * static_cast<double>(*available));
  if (count > 0 || *available == 0) return count;
  throw UsageError(
      fmt::format("--{} is {}, which leaves none of the {} batches", flag, fraction, *available),
      "give a larger fraction, or a whole number of batches");
}

}  // namespace lockstep
