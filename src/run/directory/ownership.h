#pragma once
#include "base/os/files.h"

namespace lockstep {

/// Throws UsageError, having changed nothing, if a run in `directory` would replace a file that no
/// run wrote. A directory that is new, a run's, or holds only other files passes.
void check_may_hold_run(const Path& directory);

}  // namespace lockstep
