#pragma once
#include "cluster/torchrun/run_plan.h"

namespace lockstep {

/// The NVIDIA GPUs that ranks would see, counted without loading the driver.
[[nodiscard]] int count_gpus(const Environment& env, const Path& devices = "/dev");

/// Runs this node's part of the job, and returns the job's exit status. Throws Error if it cannot
/// start, and Stopped if a signal comes before it does.
[[nodiscard]] int run_job(const RunPlan& plan);

}  // namespace lockstep
