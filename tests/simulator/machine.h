#pragma once
#include <string>
#include <string_view>
#include <vector>

/// What the environment says of the simulated machine.
namespace simulator {

inline constexpr int kMostGpus = 16;

/// The machine's numbers of the GPUs that CUDA_VISIBLE_DEVICES leaves.
[[nodiscard]] std::vector<int> visible_gpus();

/// False in a fork of a process that had started it, as with the real one.
[[nodiscard]] bool start_driver();
[[nodiscard]] bool is_driver_started();

/// Whether SIMULATED_GPU_FAULT asks for this `kind` of fault in `operation`, which each call
/// counts.
[[nodiscard]] bool is_fault_due(std::string_view kind, int device, std::string_view operation);

/// Adds a line to this GPU's file in SIMULATED_GPU_TRACE.
void trace(int device, const std::string& line);

}  // namespace simulator
