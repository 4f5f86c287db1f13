#pragma once
#include <lockstep/data.h>

#include <filesystem>

namespace lockstep {

/// The tensors of a safetensors, .pt or .npy file, by name; that of an .npy file is "". Never runs
/// pickled code. Throws UsageError.
[[nodiscard]] NamedTensors load_tensors(const std::filesystem::path& file);

/// The same, for a file that holds just one.
[[nodiscard]] at::Tensor load_tensor(const std::filesystem::path& file);

}  // namespace lockstep
