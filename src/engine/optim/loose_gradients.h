#pragma once
#include <ATen/core/Tensor.h>

#include <vector>

namespace lockstep {

class Group;

/// Collective. For parameters that are in no bucket: gives each the sum of all ranks' gradients
/// times `scale`, or none if no rank has one. They may be of any floating or complex type, and
/// sparse.
void sum_loose_gradients(const std::vector<at::Tensor>& parameters, double scale, Group& group);

}  // namespace lockstep
