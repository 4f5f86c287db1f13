#pragma once
#include <lockstep/options.h>

#include "train/runtime/runtime.h"

/// The Runtime of a C++ program, whose host lets lockstep start the ranks, take the signals and
/// tune the process. There is one, as there is one set of signal handlers.
namespace lockstep {

/// The first call meets the other ranks or, if they are yet to be started, supervises them and
/// never returns. Later calls return the same Runtime, or throw UsageError if it has finished.
Runtime& join_job(const TrainerOptions& options, const Settings& settings);
/// For a host that has started the Runtime itself. From now on, the process's exit leaves the job.
Runtime& adopt_job(std::unique_ptr<Runtime> runtime);
/// Waits for all ranks to end their programs. Does nothing if no job was joined.
void leave_job();
/// Ends the job with this rank's error. Returns, having reported it, only if no job was joined.
void fail_job(const std::string& cause, int exit_status);

}  // namespace lockstep
