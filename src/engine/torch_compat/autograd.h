#pragma once
#include <ATen/core/Tensor.h>

#include <functional>

namespace lockstep::torch_compat {

/// Calls `hook` whenever a backward pass has added to the gradient of `leaf`, in place of any hook
/// given before. Tensor::register_hook would fire before the addition.
void set_hook_after_accumulation(const at::Tensor& leaf, std::function<void()> hook);
void remove_hook_after_accumulation(const at::Tensor& leaf);

/// Tells autograd of a write that it did not see, so that it refuses a graph of the old values.
void mark_modified(const at::Tensor& tensor);

}  // namespace lockstep::torch_compat
