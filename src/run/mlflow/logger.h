#pragma once
#include <lockstep/logger.h>

#include <memory>
#include <string>

#include "base/os/environment.h"
#include "run/mlflow/background_uploader.h"

namespace lockstep::mlflow {

/// Writes every entry to the run's spool, from which a BackgroundUploader takes it to the server
/// that `env` names. With no server, the entries wait for `lockstep sync`.
[[nodiscard]] std::shared_ptr<Logger> make_logger(Environment env, std::string register_model_as);

/// How long a run's end may wait for the server. Schedulers kill a job soon after a stop signal,
/// and launchers sooner after a failure.
[[nodiscard]] Deadline final_patience(RunStatus status);

/// Ends the run of a process that died, if it has a spool. Throws Error.
void mark_failed(const Path& run_dir, const Environment& env);

}  // namespace lockstep::mlflow
