#pragma once
#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

namespace lockstep::torch_compat {

/// Until the result is destroyed, calls `hook` whenever a backward pass has reached `leaf` and the
/// program's own hooks have run. Tensor::register_hook would fire before the gradient is added.
[[nodiscard]] std::shared_ptr<void> hook_after_accumulation(const at::Tensor& leaf,
                                                            std::function<void()> hook);

/// Tells autograd of a write that it did not see, so that it refuses a graph of the old values.
void mark_modified(const at::Tensor& tensor);

}  // namespace lockstep::torch_compat
