#include "cluster/link/gpu_errors.h"

#include <fmt/format.h>

#include <array>
#include <string_view>

#include "base/error_text.h"

namespace lockstep {
namespace {

struct GpuError {
  std::string_view symptom;
  std::string_view remedy;
  bool ends_cause = false;  ///< What follows on its line is advice that does not hold here.
};

// The first that matches counts.
constexpr auto kGpuErrors = std::to_array<GpuError>({
    {"device-side assert triggered",
     "a label or an index is out of range, as a rule; --accelerator cpu names the value, and "
     "CUDA_LAUNCH_BLOCKING=1 the operator",
     true},
    {"does not have a deterministic implementation",
     "that operator adds in no fixed order on a GPU; replace it, or leave --deterministic out",
     true},
    {"CUDA out of memory",
     "use smaller batches (--micro-batch-size keeps the global one), --precision bf16-mixed, or "
     "--strategy fsdp"},
    {"invalid device ordinal",
     "NCCL must see all of the job's GPUs on a node, which Slurm's --gpus-per-task and --gpu-bind "
     "prevent; ask for --gpus-per-node instead"},
    {"NCCL failed",
     "set NCCL_DEBUG=INFO for its own account; NCCL_SOCKET_IFNAME chooses the network"},
    {"CUDA error: ",
     "CUDA_LAUNCH_BLOCKING=1 names the operator; if it is another each time, check that GPU with "
     "nvidia-smi, and dmesg for Xid errors"},
});

}  // namespace

std::string explain_gpu_error(const std::string& cause) {
  if (!split_error(cause).remedy.empty()) return cause;
  for (const auto& [symptom, remedy, ends_cause] : kGpuErrors) {
    const std::size_t at = cause.find(symptom);
    if (at == std::string::npos) continue;
    std::string text = cause;
    if (ends_cause) {
      const std::size_t end = at + symptom.size();
      text.erase(end, text.find('\n', end) - end);
    }
    return fmt::format("{}\n  fix: {}", text.substr(0, text.find_last_not_of('\n') + 1), remedy);
  }
  return cause;
}

}  // namespace lockstep
