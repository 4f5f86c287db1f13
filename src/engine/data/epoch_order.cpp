#include "engine/data/epoch_order.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.h"

namespace lockstep {
namespace {

/// A Feistel network: a keyed permutation of the numbers of 2 * half_bits bits.
std::uint64_t permute(std::uint64_t value, std::uint64_t key, unsigned half_bits) {
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  std::uint64_t left = value >> half_bits;
  std::uint64_t right = value & mask;
  for (std::uint64_t round = 0; round < 8; ++round) {
    left ^= mix_bits(key ^ (round << 32U | right)) & mask;
    std::swap(left, right);
  }
  return left << half_bits | right;
}

}  // namespace

EpochOrder EpochOrder::shuffled(std::uint64_t key, std::int64_t size) {
  EpochOrder order;
  order.key_ = key;
  order.shuffled_size_ = size;
  return order;
}

EpochOrder EpochOrder::weighted(std::uint64_t key, std::vector<double> weights) {
  const char* const remedy = "give finite weights of 0 or more, at least one of them positive";
  double total = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] < 0 || !std::isfinite(total + weights[i])) {
      throw UsageError(fmt::format("the sampling weight of sample {} is {}", i, weights[i]),
                       remedy);
    }
    total += weights[i];
    weights[i] = total;
  }
  if (total == 0) throw UsageError("all sampling weights are 0", remedy);
  EpochOrder order;
  order.key_ = key;
  order.cumulative_weights_ = std::move(weights);
  return order;
}

std::int64_t EpochOrder::sample_at(std::int64_t position) const {
  if (!cumulative_weights_.empty()) {
    const std::uint64_t bits = derive_seed({static_cast<std::int64_t>(key_), position});
    const double above_zero_to_one = static_cast<double>((bits >> 11U) + 1) * 0x1p-53;
    return std::ranges::lower_bound(cumulative_weights_,
                                    above_zero_to_one * cumulative_weights_.back()) -
           cumulative_weights_.begin();
  }
  if (shuffled_size_ == 0) return position;
  // Narrow halves mix poorly, so small datasets are permuted within 256 values.
  const unsigned half_bits =
      std::max(4U, (static_cast<unsigned>(std::bit_width(shuffled_size_ - 1)) + 1) / 2);
  auto value = static_cast<std::uint64_t>(position);
  do {  // Following the cycle back into range keeps it a permutation.
    value = permute(value, key_, half_bits);
  } while (value >= shuffled_size_);
  return static_cast<std::int64_t>(value);
}

}  // namespace lockstep
