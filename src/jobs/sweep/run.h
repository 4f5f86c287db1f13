#pragma once
#include "jobs/sweep/request.h"

namespace lockstep::sweep {

/// Starts the sweep, or goes on with the one in its directory. Returns the exit status. Throws
/// UsageError, or Error with a back end's refusal.
[[nodiscard]] int run(Request request);

}  // namespace lockstep::sweep
