#pragma once
#include <lockstep/data.h>
#include <lockstep/weights.h>

#include <string>

#include "base/os/files.h"

namespace lockstep {

/// Parameters and buffers by name: the tensors themselves, not copies.
[[nodiscard]] NamedTensors state_of(const torch::nn::Module& module);

[[nodiscard]] std::map<std::string, std::vector<std::int64_t>> shapes_of(
    const torch::nn::Module& module);

/// As Module::to, but tensors that share memory still do afterwards.
void move_to(torch::nn::Module& module, at::Device device);

/// Copies `tensors` into the module's own of the same names. Requires that they fit.
void assign_state(torch::nn::Module& module, const NamedTensors& tensors);

/// Changes with any tensor's name, shape or type: "6 tensors, 235146 values (layout 1f0c2a)".
[[nodiscard]] std::string describe_layout(const torch::nn::Module& module);

/// A table of the module's children and their parameter counts.
[[nodiscard]] std::string summarize(const torch::nn::Module& module);

}  // namespace lockstep
