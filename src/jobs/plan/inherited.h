#pragma once
#include "base/os/environment.h"

namespace lockstep::jobs {

/// The variables that a new job may inherit: none that tell of the ranks, array or CPU binding of
/// a job that the submitter itself runs in. A site's settings, such as SLURM_CONF, stay.
[[nodiscard]] Environment without_outer_job(Environment env);

}  // namespace lockstep::jobs
