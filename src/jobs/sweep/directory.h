#pragma once
#include "base/os/files.h"

namespace lockstep::sweep {

/// Throws UsageError if `root` is not a sweep's and holds a file that a sweep would
/// replace or be mistaken for, or if its sweep.json is not a sweep's. Changes nothing.
void check_sweep_directory(const Path& root);

}  // namespace lockstep::sweep
