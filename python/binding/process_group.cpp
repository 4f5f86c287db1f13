#include "binding/process_group.h"

#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "cluster/link/job_link.h"

namespace lockstep::python {
namespace {

JobLink* watching_link = nullptr;  // LibTorch's kernels can capture nothing.

const std::map<std::string, const char*>& watched_operators() {
  static const auto& names = *new std::map<std::string, const char*>{
      {"c10d::allreduce_", "torch.distributed.all_reduce"},
      {"c10d::allgather_", "torch.distributed.all_gather"},
      {"c10d::_allgather_base_", "torch.distributed.all_gather_into_tensor"},
      {"c10d::broadcast_", "torch.distributed.broadcast"},
      {"c10d::reduce_", "torch.distributed.reduce"},
      {"c10d::gather_", "torch.distributed.gather"},
      {"c10d::scatter_", "torch.distributed.scatter"},
      {"c10d::reduce_scatter_", "torch.distributed.reduce_scatter"},
      {"c10d::_reduce_scatter_base_", "torch.distributed.reduce_scatter_tensor"},
      {"c10d::alltoall_", "torch.distributed.all_to_all"},
      {"c10d::alltoall_base_", "torch.distributed.all_to_all_single"},
      {"c10d::barrier", "torch.distributed.barrier"}};
  return names;
}

void run_watched(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  keys =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  // The first object among the arguments is the group.
  const auto* const group = std::ranges::find_if(arguments, &c10::IValue::isCustomClass);
  JobLink& link = *watching_link;
  if (group->toCustomClass<c10d::ProcessGroup>()->getSize() != link.world_size()) {
    return op.redispatchBoxed(keys, stack);
  }
  link.enter_collective(watched_operators().at(op.schema().name()));
  const auto leave = c10::make_scope_exit([&] { link.leave_collective(); });
  op.redispatchBoxed(keys, stack);
  if (!keys.has(c10::DispatchKey::CPU)) return;
  try {
    if (const auto work = stack->back().toCustomClass<c10d::Work>()) work->wait();
  } catch (const std::exception& error) {
    link.fail_secondary(error.what());
  }
}

}  // namespace

void watch_process_groups(JobLink& link) {
  watching_link = &link;
  auto& library = *new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect,
                                      __FILE__, __LINE__);
  for (const auto& entry : watched_operators()) {
    library.impl(entry.first.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_watched>());
  }
}

}  // namespace lockstep::python
