#pragma once
#include <lockstep/job.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "base/os/files.h"

/// What a sweep needs besides <lockstep/job.h>.
///
/// On Slurm its trials are one array. Locally and on Azure ML each trial is a job of its own, with
/// its own `job_dir`: use submit, job_status, wait_for_job and cancel_job. A local job is detached,
/// and stays pending until its CPUs and GPUs are free. On Azure ML, give a trial
/// "--run-dir ${{outputs.runs}}"; once wait_for_job has returned, that is `job_dir`/outputs/runs.
namespace lockstep::jobs {

struct JobArray {
  std::vector<std::int64_t> indices{};  ///< Ascending.
  std::optional<int> at_once{};
  /// After the set-up, each element's batch script runs, once, on its first node:
  ///
  ///     HELPER... INDEX srun FLAGS... COMMAND...
  ///
  /// The helper appends the element's own arguments to the words after INDEX, runs them and exits
  /// with their status. Slurm sends its wall-time signal to the tasks, and not to the helper; a
  /// requeue or a cancellation sends it SIGTERM.
  std::vector<std::string> helper{};
};

/// As render_job and submit, for `job.on` = "slurm". job_status, wait_for_job and cancel_job then
/// treat the array as one job, which has ended when all of its elements have.
[[nodiscard]] std::string render_array(const Job& job, const JobArray& array);
Path submit_array(const Job& job, const JobArray& array);

/// The elements that Slurm still has pending or running, by index, from one call of squeue.
[[nodiscard]] std::map<std::int64_t, JobStatus> live_elements(const Path& job_dir,
                                                              const Environment& env);

/// srun exits with the highest status of all, which is that of the tasks that it ended itself. Its
/// output in `file` names the one that failed: "HOST: task N" with that task's exit status, or
/// "HOST: task N: SIGNAL'S DESCRIPTION".
[[nodiscard]] JobStatus with_first_failure(const Path& file, const std::string& job_id,
                                           JobStatus status);

/// Where a job's standard output and error go; for an array, an element's.
[[nodiscard]] Path job_log(const Path& job_dir, std::optional<std::int64_t> index = {});

/// Makes an existing file or directory its owner's alone. A program may print the secrets that it
/// was given, so this is done to its logs. Does nothing where the file system has no modes.
void make_private(const Path& path);

/// Whether a job was submitted from this directory.
[[nodiscard]] bool is_job_directory(const Path& directory);

/// How many such jobs this machine's CPUs and GPUs hold at once; at least 1. Throws UsageError if
/// it asks for more than there are. Only a job that sets `cpus_per_task` is bound to its CPUs.
[[nodiscard]] int local_capacity(const Job& job, const Environment& env);

/// The `lockstep` program: this one, or the one that was installed with the library, or PATH's.
/// Throws Error.
[[nodiscard]] Path lockstep_program(const Environment& env);

}  // namespace lockstep::jobs
