#pragma once
#include <chrono>
#include <string>

namespace lockstep {

/// Once a task has ended badly, srun may drop the output that is still on its way.
inline constexpr std::chrono::milliseconds kForSrunToPrint{250};

/// Runs `scontrol requeue ID`. Throws Error, with its output, if it fails or outlasts `timeout`.
/// Slurm sends SIGTERM to the whole job as soon as it accepts, so save everything first.
void requeue_slurm_job(const std::string& id,
                       std::chrono::duration<double> timeout = std::chrono::seconds(30));

/// Runs `scancel ID`, and warns if that fails.
void cancel_slurm_job(const std::string& id);

/// Kills the step "JOB.STEP", for a frozen rank that will never exit. That may end the caller too,
/// so print first. Not for a lost node: the job would fail before Slurm could requeue it.
bool kill_slurm_step(const std::string& job_and_step) noexcept;

/// Through `scancel`. For a job's id, the signal reaches its tasks but not its script.
/// Both return false on failure, whose cause goes to this rank's log.
bool signal_slurm_steps(const std::string& id, const char* signal) noexcept;

}  // namespace lockstep
