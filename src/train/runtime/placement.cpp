#include "train/runtime/placement.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <cstdlib>

#include "base/console.h"
#include "cluster/link/typed_collectives.h"
#include "cluster/plan/nccl_network.h"

namespace lockstep {

Placement::Placement(DeviceRequest request, Environment env, VisibleGpus (*find)())
    : env_(std::move(env)),
      request_(std::move(request)),
      visible_(request_.accelerator == "cpu" ? VisibleGpus{} : find()),
      on_gpus_(uses_gpus(request_, visible_, env_)) {}

LaunchPlan Placement::plan(LaunchRequest launch) const {
  LaunchPlan plan = plan_launch(env_, host_name(), launch);
  if (!on_gpus_ || plan.supervised) return plan;
  if (!launch.devices && plan.topology.local_world_size == 1 && launch.backend != "mpi") {
    launch.devices = std::ssize(visible_.names);
    plan = plan_launch(env_, host_name(), launch);
  }
  check_enough_gpus(request_, static_cast<int>(plan.ranks_to_start.size()), visible_, env_);
  return plan;
}

c10::Device Placement::take_device(JobLink& link) const {
  const std::vector<bool> has_gpus = gather_values(link, "start-up", on_gpus_);
  const auto first = [&](bool value) {
    return std::ranges::find(has_gpus, value) - has_gpus.begin();
  };
  if (std::max(first(false), first(true)) < std::ssize(has_gpus)) {
    throw UsageError(fmt::format("rank {} on {} sees no GPU, but rank {} does", first(false),
                                 link.members()[first(false)].host, first(true)),
                     "check that node with nvidia-smi, or train on CPUs with --accelerator cpu");
  }
  link.barrier("start-up");
  if (visible_.is_wasted)
    console::warn("this run is on CPUs, and leaves a GPU unused: " + visible_.obstacle);
  if (!on_gpus_) return c10::kCPU;

  // Each rank chooses for itself, since an error quotes its own variables. A node has few GPUs.
  using Names = std::vector<std::string>;
  const auto tell_all = [](const std::vector<Names>& all) {
    return std::vector<std::vector<Names>>(all.size(), all);
  };
  const auto seen = decide_values_by_node(link, "start-up", visible_.names, tell_all);
  const int index = choose_gpu(request_, seen, link.self().local_rank, env_);
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  use_gpu(device);
  return device;
}

ChosenEngine Placement::extend_to(c10::Device device, ChosenEngine host, JobLink& link,
                                  const std::string& backend, const std::string& interface) const {
  if (device.is_cpu() || !host.engine) return host;
  if (backend == "gloo" || backend == "mpi") {
    return {make_routing_engine(std::move(host.engine), nullptr), host.description};
  }
  if (!nccl_knows_its_network(env_, link.node_count(), list_interfaces())) {
    ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface).c_str(), 0);
  }
  return {make_routing_engine(std::move(host.engine), make_nccl_engine(link, device)), "NCCL"};
}

}  // namespace lockstep
