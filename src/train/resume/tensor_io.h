#pragma once
#include <lockstep/data.h>

#include <string>
#include <vector>

#include "run/weights/host_tensor.h"

namespace lockstep {

class Group;

/// Views of the tensors, or of contiguous copies where need be. Throws Error for a type that
/// safetensors lacks.
[[nodiscard]] HostTensors to_host(const NamedTensors& tensors);
/// Copies, which own their memory.
[[nodiscard]] at::Tensor from_host(const HostTensor& tensor);
[[nodiscard]] NamedTensors from_host(const HostTensors& tensors);

/// The root's tensors, on every rank.
[[nodiscard]] NamedTensors broadcast_tensors(Group& group, const char* name,
                                             const NamedTensors& tensors, int root = 0);
[[nodiscard]] std::vector<NamedTensors> all_gather_tensors(Group& group, const char* name,
                                                           const NamedTensors& tensors);

/// Adds `tensors` to `target`, each under `prefix` + its name.
void add_with_prefix(NamedTensors& target, const std::string& prefix, const NamedTensors& tensors);
/// The inverse: those whose names start with `prefix`, without it.
[[nodiscard]] NamedTensors with_prefix(const NamedTensors& tensors, const std::string& prefix);

}  // namespace lockstep
