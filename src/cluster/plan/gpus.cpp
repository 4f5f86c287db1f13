#include "cluster/plan/gpus.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <map>

#include "base/text.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_gpus(const std::string& wanted, const VisibleGpus& visible,
                              const Environment& env) {
  const auto count = std::ssize(visible.names);
  std::vector<std::string> reasons;
  if (!visible.obstacle.empty()) reasons.push_back(visible.obstacle);
  if (const auto limit = env.find("CUDA_VISIBLE_DEVICES"); limit != env.end()) {
    reasons.push_back(fmt::format("CUDA_VISIBLE_DEVICES is '{}'", limit->second));
  }
  throw UsageError(
      fmt::format("{}, but {} {} visible{}", wanted, count_of(count, "GPU"),
                  count == 1 ? "is" : "are",
                  reasons.empty() ? "" : " (" + join(reasons, "; ") + ")"),
      fmt::format("{}get more (under Slurm, --gpus-per-node), or train on CPUs with --accelerator "
                  "cpu",
                  count > 0 ? "use fewer --devices, " : ""));
}

std::string asked_for(int count) {
  return "this job asks for " + count_of(count, "GPU") + " a node";
}

}  // namespace

bool uses_gpus(const DeviceRequest& request, const VisibleGpus& visible, const Environment& env) {
  if (request.accelerator == "cpu") return false;
  if (!visible.names.empty()) return true;
  if (request.accelerator == "gpu" || !request.ids.empty()) {
    refuse_gpus(request.devices ? asked_for(*request.devices) : "this job asks for GPUs", visible,
                env);
  }
  if (request.wants_nccl) refuse_gpus("--backend nccl needs GPUs", visible, env);
  return false;
}

void check_enough_gpus(const DeviceRequest& request, int ranks, const VisibleGpus& visible,
                       const Environment& env) {
  for (const int id : request.ids) {
    if (id < std::ssize(visible.names)) continue;
    refuse_gpus(fmt::format("this job asks for GPU number {}, counting from 0", id), visible, env);
  }
  if (ranks > std::ssize(visible.names)) refuse_gpus(asked_for(ranks), visible, env);
}

int choose_gpu(const DeviceRequest& request, const std::vector<std::vector<std::string>>& seen,
               int local_rank, const Environment& env) {
  std::map<std::string, int> taken_by;
  int mine = 0;
  for (int rank = 0; rank < std::ssize(seen); ++rank) {
    const auto sharers = static_cast<int>(std::ranges::count(seen, seen[rank]));
    check_enough_gpus(request, sharers, {seen[rank]}, env);
    const int index =
        rank < std::ssize(request.ids)
            ? request.ids[rank]
            : static_cast<int>(std::count(seen.begin(), seen.begin() + rank, seen[rank]));
    const auto [other, is_free] = taken_by.try_emplace(seen[rank][index], rank);
    if (!is_free) {
      throw UsageError(
          fmt::format("local ranks {} and {} would both use the GPU {}", other->second, rank,
                      other->first),
          "let every task see all of the node's GPUs (--gpus-per-node), or only its own");
    }
    if (rank == local_rank) mine = index;
  }
  return mine;
}

}  // namespace lockstep
