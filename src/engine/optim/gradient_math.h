#pragma once
#include "engine/optim/flat_parameters.h"

/// Passes over the summed gradients that this rank holds. None makes the host wait for a GPU.
namespace lockstep {

class Group;

void scale_gradients(const FlatParameters& flat, double factor);
void clamp_gradients(const FlatParameters& flat, double limit);
/// As clip_grad_norm_. Collective if the gradients are sharded.
void clip_gradient_norm(const FlatParameters& flat, double limit, Group& group);

/// Adds 1 to `flag`, one element on their device, if any is not finite.
void flag_non_finite_gradients(const FlatParameters& flat, const at::Tensor& flag);
/// The first parameter whose gradient is not, if the gradients are whole; else empty. Slow.
[[nodiscard]] std::string name_non_finite_gradient(const FlatParameters& flat);

/// For a dense float32 or float64 tensor on the CPU.
[[nodiscard]] bool all_finite(const at::Tensor& values);
/// The same, and so far from overflow that their sum over any job's ranks is finite too.
[[nodiscard]] bool are_safe_to_sum(const at::Tensor& values);

}  // namespace lockstep
