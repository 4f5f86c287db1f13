#pragma once
#include <ATen/core/Generator.h>

namespace simulator {

/// The CPU's generator that stands behind a GPU's `given` one or, if there is none, its default.
[[nodiscard]] at::Generator numbers_of(const std::optional<at::Generator>& given,
                                       c10::DeviceIndex device);

}  // namespace simulator
