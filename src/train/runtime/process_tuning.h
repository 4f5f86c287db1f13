#pragma once
#include <lockstep/options.h>

#include "base/os/environment.h"

namespace lockstep {

/// Sets up a rank's allocator and arithmetic for training. For the whole process, and for good.
void tune_process(const TrainerOptions& options, const Environment& env);

/// For after a load whose large temporaries will not be needed again.
void return_freed_memory();

}  // namespace lockstep
