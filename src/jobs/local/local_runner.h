#pragma once
#include <chrono>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "base/os/files.h"

/// The detached process that stands in for a scheduler: it waits for a local job's CPUs and GPUs,
/// runs its script, ends it when it is cancelled or out of time, and records the result.
namespace lockstep::jobs {

/// The first argument of `lockstep submit` that makes it the runner.
inline constexpr const char* kRunnerFlag = "--as-local-runner";
/// In the state directory: a file that the runner keeps locked, and one that it makes on starting
/// the script.
inline constexpr const char* kRunnerLockFile = "runner.lock";
inline constexpr const char* kStartedFile = "started";
/// The runner touches its lock file far more often than this, for other hosts to see that it lives.
inline constexpr std::chrono::minutes kHeartbeatTimeout{2};
/// In the job's directory: what the submitter keeps locked until it has recorded the job's id.
inline constexpr const char* kSubmitDirectory = ".submit";

struct RunnerSpec {
  Path script{};  ///< In the job's directory.
  int cpus = 1;
  bool bind = false;  ///< Whether the job may use no other CPUs.
  int gpus = 0;
  int seconds = 0;  ///< The time limit; 0 for none.
  int lock_fd = -1;

  /// The words after kRunnerFlag.
  [[nodiscard]] std::vector<std::string> arguments() const;
};

/// Returns the job's exit status. Throws UsageError for words that `arguments` did not give.
int run_local_job(const std::vector<std::string>& arguments, const Environment& env);

}  // namespace lockstep::jobs
