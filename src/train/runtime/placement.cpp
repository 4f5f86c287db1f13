#include "train/runtime/placement.h"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <cstdlib>

#include "base/console.h"
#include "base/text.h"
#include "cluster/link/job_link.h"
#include "engine/comm/cuda.h"
#include "engine/data/seeding.h"

namespace lockstep {
namespace {

DeviceRequest request_in(const TrainerOptions& options) {
  DeviceRequest request{.accelerator = options.strategy == "ddp_cpu" ? "cpu" : options.accelerator,
                        .devices = options.devices,
                        .wants_nccl = options.backend == "nccl"};
  for (const std::string& id : split(options.device_ids, ',')) request.ids.push_back(std::stoi(id));
  if (!request.ids.empty()) request.devices = std::ssize(request.ids);
  return request;
}

void ask_for_repeatable_kernels() {
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setDeterministicCuDNN(true);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
}

}  // namespace

Placement::Placement(const TrainerOptions& options, Environment env)
    : env_(std::move(env)),
      request_(request_in(options)),
      visible_(request_.accelerator == "cpu" ? VisibleGpus{} : find_gpus()),
      on_gpus_(uses_gpus(request_, visible_, env_)) {}

LaunchPlan Placement::plan(const TrainerOptions& options) const {
  LaunchRequest launch{.devices = request_.devices,
                       .num_nodes = options.num_nodes,
                       .launcher = options.launcher,
                       .backend = options.backend,
                       .max_restarts = options.max_restarts};
  LaunchPlan plan = plan_launch(env_, host_name(), launch);
  if (!on_gpus_ || plan.supervised) return plan;
  if (!launch.devices && plan.topology.local_world_size == 1 && options.backend != "mpi") {
    launch.devices = std::ssize(visible_.names);
    plan = plan_launch(env_, host_name(), launch);
  }
  check_enough_gpus(request_, static_cast<int>(plan.ranks_to_start.size()), visible_, env_);
  return plan;
}

c10::Device Placement::take_device(JobLink& link, const TrainerOptions& options) const {
  std::string has_gpus;
  for (const std::string& answer : link.gather("start-up", on_gpus_ ? "1" : "0"))
    has_gpus += answer;
  if (has_gpus.find('0') != std::string::npos && has_gpus.find('1') != std::string::npos) {
    const std::size_t blind = has_gpus.find('0');
    throw UsageError(fmt::format("rank {} on {} sees no GPU, but rank {} does", blind,
                                 link.members()[blind].host, has_gpus.find('1')),
                     "check that node with nvidia-smi, or train on CPUs with --accelerator cpu");
  }
  link.barrier("start-up");
  if (!on_gpus_) return c10::kCPU;

  // Each rank chooses for itself, since an error quotes its own variables. A node has few GPUs.
  const std::string lines = link.decide_by_node(
      "start-up", join(visible_.names, ","),
      [](const auto& names) { return std::vector(names.size(), join(names, "\n")); });
  std::vector<std::vector<std::string>> seen;
  for (const std::string& names : split(lines, '\n')) seen.push_back(split(names, ','));
  const int index = choose_gpu(request_, seen, link.self().local_rank, env_);
  if (options.deterministic) ask_for_repeatable_kernels();
  use_gpu(index);
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  also_seed_generator_of(device);
  return device;
}

ChosenEngine Placement::extend_to(c10::Device device, ChosenEngine host, JobLink& link,
                                  const std::string& backend, const std::string& interface) {
  if (device.is_cpu() || !host.engine) return host;
  if (backend == "gloo" || backend == "mpi") {
    return {make_routing_engine(std::move(host.engine), nullptr), host.description};
  }
  ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface).c_str(), 0);
  return {make_routing_engine(std::move(host.engine), make_nccl_engine(link, device.index())),
          "NCCL"};
}

}  // namespace lockstep
