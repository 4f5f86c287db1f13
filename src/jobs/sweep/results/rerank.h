#pragma once
#include "jobs/sweep/plan.h"

namespace lockstep::sweep {

/// Makes the trials' files agree with `plan`, whose direction is the opposite of the stored one:
/// halving's records are worked out again, and what it had pruned is due to run again. Write the
/// plan afterwards, so that a crash in between only means doing this once more. Requires the sweep
/// directory's lock. Throws UsageError, having changed nothing, if the sweep is `active`.
void rerank(const Plan& plan, bool active);

}  // namespace lockstep::sweep
