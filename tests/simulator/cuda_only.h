#pragma once
#include <ATen/core/ivalue.h>

#include <functional>
#include <map>
#include <string>

namespace simulator {

/// From an operator's arguments, all on the CPU, to its results.
using HostKernel =
    std::function<std::vector<c10::IValue>(c10::ArrayRef<c10::IValue>, c10::DeviceIndex)>;

/// By name: operators, or cases of them, that LibTorch has only for CUDA.
[[nodiscard]] const std::map<std::string, HostKernel>& cuda_only_operators();

}  // namespace simulator
