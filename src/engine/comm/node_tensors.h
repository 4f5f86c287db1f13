#pragma once
#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace lockstep {

class JobLink;

/// Collective. Each node's first rank calls `load`, and all its ranks get contiguous copies of the
/// result in memory that they share. A rank that cannot share memory calls `load` itself.
[[nodiscard]] std::vector<at::Tensor> share_in_node(
    JobLink& link, const char* name, const std::function<std::vector<at::Tensor>()>& load);

}  // namespace lockstep
