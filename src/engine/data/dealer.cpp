#include "engine/data/dealer.h"

#include <algorithm>

namespace lockstep {

std::int64_t Dealer::steps() const {
  return batches.size() <= 0 ? 0 : divide_up(batches.end, per_step) - batches.begin / per_step;
}

Range Dealer::batches_of(std::int64_t step) const {
  const std::int64_t begin = (batches.begin / per_step + step) * per_step;
  return {std::max(begin, batches.begin), std::min(begin + per_step, batches.end)};
}

std::vector<Turn> Dealer::turns_of(std::int64_t step) const {
  const Range all = batches_of(step);
  const std::int64_t count = divide_up(all.size(), world_size);
  const Range run = part_of({0, all.size()}, rank, world_size);
  std::vector<Turn> turns;
  for (std::int64_t turn = 0; turn < count; ++turn) {
    // A TreeSum leaves a rank's last gradients in the buckets, so there the fillers come first.
    const std::int64_t slot = in_runs ? run.end - count + turn : turn * world_size + rank;
    const bool is_filler = in_runs ? slot < run.begin : slot >= all.size();
    const std::int64_t repeated = in_runs ? 0 : all.size() - 1;
    turns.push_back(
        {all.begin + (is_filler ? repeated : slot), is_filler ? repeated : slot, is_filler});
  }
  return turns;
}

}  // namespace lockstep
