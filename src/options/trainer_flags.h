#pragma once
#include <lockstep/options.h>

#include "options/flag.h"

namespace lockstep::options {

/// A flag for every field of `options`, which must outlive them. This is the one place where a
/// Trainer option gets its name, help, range and spellings.
[[nodiscard]] FlagList trainer_flags(TrainerOptions& options);

/// The program's flags, if it has any, and then those. Throws Error if two have one name.
[[nodiscard]] FlagList all_flags(TrainerOptions& options, const Flags* program);

}  // namespace lockstep::options
