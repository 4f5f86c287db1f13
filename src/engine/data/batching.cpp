#include "engine/data/batching.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

namespace lockstep {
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

Batching choose_batching(const TrainerOptions& options, int world_size,
                         std::optional<std::int64_t> recorded_global) {
  const std::int64_t accumulate = options.accumulate_grad_batches;
  const std::int64_t sharers = accumulate * (options.deterministic ? 1 : world_size);
  const std::int64_t global = recorded_global.value_or(
      options.global_batch_size.value_or(options.batch_size.value_or(kDefaultBatch) * sharers));
  std::int64_t micro = divide_up(global, sharers);
  if (options.micro_batch_size) {
    micro = std::min(micro, *options.micro_batch_size);
  } else if (options.deterministic) {
    micro = std::min(micro, std::clamp<std::int64_t>(divide_up(global, 4), 2, 32));
  }
  // Resumed on fewer ranks, each takes more micro-batches rather than more memory.
  if (options.batch_size) micro = std::min(micro, *options.batch_size);
  return {.global = global, .micro = micro, .batches_per_step = accumulate};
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
