#pragma once
#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

namespace lockstep {

using NamedParameters = std::vector<std::pair<std::string, at::Tensor>>;

/// For a parameter that is in no block that fsdp divides.
inline constexpr int kNoBlock = -1;

}  // namespace lockstep
