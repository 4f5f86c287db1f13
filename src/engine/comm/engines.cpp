#include "engine/comm/engines.h"

#include "cluster/link/job_link.h"

namespace lockstep {

void NetworkEngine::start_compressed_all_reduce(const at::Tensor& values) {
  if (values.scalar_type() != at::kFloat) return start_all_reduce(values);
  start_all_reduce(compressed_.emplace_back(values, values.to(at::kBFloat16)).second);
}

void NetworkEngine::finish_all_reduces() {
  wait_for_all_reduces();
  for (const auto& [values, sum] : std::exchange(compressed_, {})) values.copy_(sum);
}

ChosenEngine choose_engine(JobLink& link, const std::string& backend, bool own_cores,
                           const std::string& address) {
  const int size = link.world_size();
  if (size == 1) return {nullptr, "no exchange"};
  const int nodes = link.node_count();
  auto node = backend == "gloo" || nodes == size ? nullptr : make_shared_engine(link, own_cores);
  if (!node) return {make_gloo_engine(link, "everyone", link.rank(), size, address), "Gloo"};
  if (nodes == 1) return {std::move(node), "shared memory"};
  return {make_two_level_engine(link, std::move(node), address), "shared memory and Gloo"};
}

}  // namespace lockstep
