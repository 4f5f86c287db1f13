#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"

/// Which GPU each rank takes. These are pure functions: CUDA is asked elsewhere.
namespace lockstep {

/// What the options ask for.
struct DeviceRequest {
  std::string accelerator = "auto";  ///< Or "cpu", "gpu".
  std::optional<int> devices{};
  std::vector<int> ids{};  ///< Numbers among the visible GPUs, one for each rank of a node.
  bool wants_nccl = false;
};

/// What a process finds.
struct VisibleGpus {
  std::vector<std::string> names{};  ///< Unique on the node, in PCI bus order or the variable's.
  std::string obstacle{};            ///< Why there are none, where that is known.
  bool is_wasted = false;            ///< The machine seems to have one all the same.
};

/// Whether to train on GPUs. Throws UsageError, saying how many are visible, if that is asked for
/// and there is none.
[[nodiscard]] bool uses_gpus(const DeviceRequest& request, const VisibleGpus& visible,
                             const Environment& env);

/// For a process that starts its node's `ranks` itself. Throws UsageError if they cannot have a GPU
/// each.
void check_enough_gpus(const DeviceRequest& request, int ranks, const VisibleGpus& visible,
                       const Environment& env);

/// The number, among those that it sees, of the GPU of rank `local_rank`. `seen[r]` are the names
/// that rank r of the node sees. Ranks that see the same GPUs take them in order, so it is all one
/// whether a scheduler gave each task its own. Throws UsageError unless all get different ones.
[[nodiscard]] int choose_gpu(const DeviceRequest& request,
                             const std::vector<std::vector<std::string>>& seen, int local_rank,
                             const Environment& env);

}  // namespace lockstep
