#pragma once
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// What only Slurm is told. Each field is the flag of `lockstep submit` that has its name.
struct SlurmOptions {
  std::string partition{};
  std::string account{};
  std::string email{};                 ///< Told when the job ends or fails.
  std::vector<std::string> modules{};  ///< Each for `module load`.
  std::vector<std::string> sbatch{};   ///< Further #SBATCH lines, as "--qos=high".
  bool requeue = true;                 ///< Ask for the wall-time signal, and allow a requeue.
  /// How long before the time limit the signal comes. Unset: a tenth of the limit, from 20 s to
  /// 5 minutes.
  std::optional<std::chrono::seconds> signal_before{};
  std::filesystem::path script_template{};  ///< --template: a script of your own that runs "$@".
};

/// What only Azure ML is told.
struct AzureMlOptions {
  std::filesystem::path workspace_config{};  ///< Empty: a config.json here or above, if any.
  std::string subscription{};
  std::string resource_group{};
  std::string workspace{};
  std::string compute{};                 ///< Empty: serverless.
  std::string experiment{};              ///< Empty: the job's name.
  std::string distribution = "pytorch";  ///< Or "mpi".
  std::string environment{};             ///< A registered one: NAME, NAME:VERSION or NAME@LABEL.
  std::string image{};                   ///< Or a Docker image,
  std::filesystem::path conda_file{};    ///< with or without a conda file.
  std::filesystem::path code{};          ///< A directory to upload, in which the command runs.
  std::string instance_type{};           ///< The size of serverless nodes, which GPUs need.
};

/// One job of any program, for any back end. Options for other back ends are passed over.
struct Job {
  std::string on = "local";            ///< "local", "slurm" or "azureml".
  std::vector<std::string> command{};  ///< Started once for each task. No shell reads it.
  std::string job_name{};              ///< Empty: the program's name.
  std::filesystem::path job_dir{};     ///< For its script and logs. Empty: a new one under jobs/.
  int num_nodes = 1;
  std::optional<int> min_nodes{};       ///< On Slurm: goes on without lost nodes, down to so many.
  std::optional<int> tasks_per_node{};  ///< Unset: one for each GPU, or else one.
  int gpus_per_node = 0;
  std::string gpu_type{};
  std::optional<int> cpus_per_task{};
  std::string memory{};  ///< For each node, as "16G".
  std::optional<std::chrono::seconds> time{};
  std::vector<std::string> env{};    ///< NAME=VALUE.
  std::string conda_env{};           ///< A name or a path, to activate.
  std::vector<std::string> setup{};  ///< Shell commands, run as they are before the program.
  /// NAME=PATH. In `command`, ${{inputs.NAME}} stands for where the job finds it.
  std::vector<std::string> inputs{};
  /// NAME. In `command`, ${{outputs.NAME}} stands for a directory that ends up as
  /// `job_dir`/outputs/NAME. There is always one named "runs", which holds default run directories.
  std::vector<std::string> outputs{};
  SlurmOptions slurm{};
  AzureMlOptions azureml{};
};

struct JobStatus {
  enum class State { kPending, kRunning, kFinished, kFailed, kCancelled };
  State state = State::kPending;
  int exit_status = 0;     ///< Once it has ended; 0 only if it finished.
  std::string detail{};    ///< Why it waits or failed, where that is known.
  bool may_go_on = false;  ///< It counts as failed because its back end has lost sight of it.

  [[nodiscard]] bool ended() const { return state != State::kPending && state != State::kRunning; }
};

/// The script or job file that `submit` would send, with "***" for secrets, and without the token
/// that `submit` makes for each job. Writes nothing. Throws UsageError.
[[nodiscard]] std::string render_job(const Job& job);

/// Returns the job's directory, by which any process may then name the job. A directory whose job
/// has ended may be used again. Throws UsageError, or Error with the back end's whole refusal.
std::filesystem::path submit(const Job& job);

// These throw UsageError for a directory that holds no job, and Error if its back end fails.
[[nodiscard]] JobStatus job_status(const std::filesystem::path& job_dir);
/// Waits through requeues until the job has ended, and downloads its outputs if they are remote.
JobStatus wait_for_job(const std::filesystem::path& job_dir);
/// Asks the job to stop, and does not wait. Does nothing to one that has ended.
void cancel_job(const std::filesystem::path& job_dir);

}  // namespace lockstep
