#pragma once
#include <ATen/core/Tensor.h>

#include <string>

namespace lockstep::torch_compat {

// These free and restore a flat tensor's memory under all of its views, those that autograd has
// saved among them. Giving the tensor other memory would leave them holding the old.

[[nodiscard]] bool has_memory(const at::Tensor& flat);
void free_memory(const at::Tensor& flat);
/// A tensor like `flat` that takes its memory over, and leaves it none.
[[nodiscard]] at::Tensor take_memory(const at::Tensor& flat);
/// Returns whether it had none. New memory is not initialised.
bool ensure_memory(const at::Tensor& flat);

/// A tensor of the same shape, type and device with no memory. Reading it throws `message`, where
/// reading freed memory would crash.
[[nodiscard]] at::Tensor unreadable_like(const at::Tensor& tensor, const std::string& message);

/// Reinterprets a dense tensor's memory in place. Unlike a view, autograd may keep the result as a
/// gradient without copying it.
void reshape_to_channels_last(const at::Tensor& tensor, at::IntArrayRef sizes);

}  // namespace lockstep::torch_compat
