#pragma once
#include <ATen/core/Tensor.h>

#include "timeline.h"

namespace torch {
class Library;
}

namespace simulator {

void register_tensor_operators(torch::Library& library);

/// A CPU tensor over the contents of a GPU's.
[[nodiscard]] at::Tensor host_alias(const at::Tensor& tensor);
void note_access(const at::Tensor& tensor, Work work, bool writes, const std::string& name);

/// A new tensor on `device` with the same layout and values, which `work` has written.
[[nodiscard]] at::Tensor result_on(c10::Device device, const at::Tensor& values, Work work,
                                   const std::string& name);
/// Gives it that layout, and more memory if it needs any.
void lay_out(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides);

/// Waits for the current stream.
void wait_for(c10::Device device, const std::string& reason);

}  // namespace simulator
