#pragma once
#include <lockstep/data.h>
#include <lockstep/options.h>

#include <string>

#include "base/os/files.h"

namespace lockstep {

/// Loads --init-weights into `state`, says what was passed over, and returns the hash of the file's
/// tensors. Throws UsageError, having changed nothing, if they do not fit.
std::string load_initial_weights(const NamedTensors& state, const TrainerOptions& options);

/// That hash alone. Empty if the file cannot be read.
[[nodiscard]] std::string hash_of_weights_in(const Path& source);

}  // namespace lockstep
