#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

void for_each_part(std::int64_t items, std::int64_t parts,
                   const std::function<void(const Share&)>& body) {
  for_each_index(parts, [&](std::int64_t number) {
    body({number, items * number / parts, items * (number + 1) / parts});
  });
}

}  // namespace

// at::parallel_for is inline OpenMP, and this library must not bring a second OpenMP runtime.
void for_each_index(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (at::get_num_threads() == 1 || count == 1) {
    for (std::int64_t index = 0; index < count; ++index) body(index);
    return;
  }
  const at::Tensor indices = at::arange(count, at::kLong);
  at::TensorIteratorConfig().add_const_input(indices).build().for_each(
      [&](char** data, const std::int64_t* /*strides*/, std::int64_t size, std::int64_t /*rows*/) {
        const std::int64_t first = *reinterpret_cast<const std::int64_t*>(data[0]);
        for (std::int64_t index = first; index < first + size; ++index) body(index);
      },
      /*grain_size=*/1);
}

std::int64_t count_shares(std::int64_t items) {
  return std::min<std::int64_t>(items, at::get_num_threads());
}

bool shares_evenly(std::int64_t items) {
  const std::int64_t threads = at::get_num_threads();
  return items % threads == 0 || items >= 4 * threads;
}

std::int64_t count_runs(std::int64_t count, std::int64_t size) {
  constexpr std::int64_t kMostRuns = 128;
  return std::min({count, kMostRuns, 1 + count * size / kFewValues});
}

void for_each_run(std::int64_t count, std::int64_t size,
                  const std::function<void(const Share&)>& body) {
  for_each_part(count, count_runs(count, size), body);
}

void for_each_share(std::int64_t items, const std::function<void(const Share&)>& body) {
  for_each_part(items, count_shares(items), body);
}

}  // namespace lockstep::kernels
