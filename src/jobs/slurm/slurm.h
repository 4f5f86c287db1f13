#pragma once
#include <string>

#include "base/os/environment.h"

namespace lockstep::jobs {

/// For a job to ask of itself: whether Slurm has begun to cancel or requeue it. False if Slurm does
/// not answer.
[[nodiscard]] bool is_being_ended(const std::string& job_id, const Environment& env);

}  // namespace lockstep::jobs
