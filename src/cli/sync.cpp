#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <exception>
#include <iterator>
#include <thread>

#include "base/console.h"
#include "cli/commands.h"
#include "options/command.h"
#include "run/files/run_state.h"
#include "run/mlflow/delivery.h"

namespace lockstep::cli {
namespace {

constexpr int kAttempts = 4;
constexpr double kLongestPause = 60;
constexpr std::chrono::seconds kPatienceForJob{3};

/// Of the run, or of those beneath the directory, each with the further fits of its program.
std::vector<mlflow::Spool> spools_in(const Path& run_dir) {
  std::vector<Path> runs = find_runs(run_dir);
  if (runs.empty()) runs.push_back(run_dir);
  std::vector<mlflow::Spool> spools;
  for (const Path& run : runs) {
    for (const Path& fit : fits_of(run)) {
      const mlflow::Spool spool(fit);
      std::ranges::copy(spool.earlier(), std::back_inserter(spools));
      if (spool.exists()) spools.push_back(spool);
    }
  }
  if (!spools.empty()) return spools;
  if (!is_directory(run_dir)) {
    throw UsageError(run_dir.string() + " is not a directory", "give the --run-dir of a run");
  }
  throw UsageError(run_dir.string() + " has no entries for MLflow",
                   "train with MLFLOW_TRACKING_URI set, or with mlflow in --logger");
}

/// An address that comes from a file is given no credentials.
mlflow::Server choose_server(const mlflow::SpoolState& state, const Environment& env) {
  if (const auto named = mlflow::server_from(env)) return *named;
  if (const auto own = mlflow::server_from({{mlflow::kUriVariable, state.tracking_uri}}))
    return *own;
  throw UsageError("the run was logged without a server, and MLFLOW_TRACKING_URI is not set",
                   "set it to the server's address");
}

RunLock lock_out_others(const mlflow::Spool& spool) {
  try {
    return spool.lock(kPatienceForJob);
  } catch (const UsageError&) {
    throw UsageError(
        spool.run_dir().string() + " is in use by a job or another sync, which sends its entries",
        "run this once that has ended");
  }
}

/// Gives up after a few failures with no progress between them.
void catch_up(mlflow::Delivery& delivery) {
  std::uint64_t sent = delivery.spool().load_state().sent_bytes;
  for (int failures = 1;; ++failures) {
    try {
      return delivery.catch_up();
    } catch (const mlflow::Unavailable& error) {
      const std::uint64_t before = std::exchange(sent, delivery.spool().load_state().sent_bytes);
      if (sent > before) failures = 1;
      if (failures == kAttempts) throw;
      std::this_thread::sleep_for(std::chrono::duration<double>(
          std::clamp(error.retry_after, (1U << failures) / 4.0, kLongestPause)));
    }
  }
}

/// Returns the run's page. A run goes where it was meant to, and if that is refused, to the
/// workspace and the experiment that are set here.
std::string deliver(const mlflow::Spool& spool, const mlflow::Server& server,
                    const mlflow::Target& here) {
  const auto use_experiment_of_here = [&](mlflow::SpoolState& state) {
    state.target = {.experiment_name = here.experiment_name,
                    .experiment_id = here.experiment_id,
                    .parent_run_id = state.target.parent_run_id};
  };
  mlflow::SpoolState state = spool.load_state();
  bool has_other_experiment = here.names_experiment();
  if (has_other_experiment && !state.target.names_experiment() && state.target.run_id.empty()) {
    has_other_experiment = false;
    use_experiment_of_here(state);
    spool.save_state(state);
  }
  while (true) {
    mlflow::Delivery delivery(spool, server, console::warn);
    try {
      catch_up(delivery);
      return delivery.where();
    } catch (const mlflow::Rejected& error) {
      state = spool.load_state();
      const bool has_other_workspace = !server.workspace.empty() && !state.workspace.empty() &&
                                       server.workspace != state.workspace;
      if (!delivery.where().empty() || (!has_other_workspace && !has_other_experiment)) throw;
      console::warn(fmt::format("MLflow refuses {} ({}); trying the {} that is set here",
                                spool.run_dir().string(), error.what(),
                                has_other_workspace ? "workspace" : "experiment"));
      if (has_other_workspace) {
        state.workspace = server.workspace;
      } else {
        has_other_experiment = false;
        use_experiment_of_here(state);
      }
      spool.save_state(state);
    }
  }
}

void sync_spool(const mlflow::Spool& spool, const Environment& env) {
  const RunLock lock = lock_out_others(spool);
  const mlflow::Server server = choose_server(spool.load_state(), env);
  const auto give_up = [&](const std::exception& error, const char* remedy) {
    const std::string unsent = mlflow::describe_unsent(spool);
    return Error(
        fmt::format("cannot sync {} with MLflow at {}: {}{}", spool.run_dir().string(), server.uri,
                    error.what(), unsent.empty() ? "" : "; not sent: " + unsent),
        remedy);
  };
  try {
    const std::string page = deliver(spool, server, mlflow::target_from(env));
    if (!spool.held_back().empty()) throw mlflow::ServerFault(mlflow::kHeldBackReason);
    console::info(fmt::format("{} is up to date in MLflow: {}", spool.run_dir().string(), page));
  } catch (const mlflow::Rejected& error) {
    throw give_up(error, spool.load_state().workspace.empty() && server.workspace.empty()
                             ? "set MLFLOW_EXPERIMENT_NAME to an experiment that will take the run"
                             : "set MLFLOW_WORKSPACE (`default` for a server with none) and "
                               "MLFLOW_EXPERIMENT_NAME to where the run is to go");
  } catch (const mlflow::ServerFault& error) {
    throw give_up(error, "look for the cause in the server's log, and run this again");
  } catch (const mlflow::Unavailable& error) {
    throw give_up(error,
                  "check the server, MLFLOW_TRACKING_URI and your credentials, and run this again");
  }
}

}  // namespace

int run_sync(const std::vector<std::string>& arguments) {
  Flags flags(
      "Sends MLflow what a run could not: to MLFLOW_TRACKING_URI, else to the server that the run "
      "had. A directory may also hold runs beneath it.");
  std::vector<std::string> run_dirs;
  if (parse_command("lockstep sync RUN_DIR...", arguments, flags, &run_dirs) ==
      ParseOutcome::kAnswered) {
    return 0;
  }
  if (run_dirs.empty()) throw UsageError("no run directory was given", "run lockstep sync RUN_DIR");
  const Environment env = current_environment();
  // One run's failure keeps no other from being sent. The last gives the exit status.
  std::exception_ptr failure;
  std::string cause;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      if (failure) console::error(cause);
      failure = std::current_exception();
      cause = error.what();
    }
  };
  for (const std::string& run_dir : run_dirs) {
    attempt([&] {
      for (const mlflow::Spool& spool : spools_in(run_dir))
        attempt([&] { sync_spool(spool, env); });
    });
  }
  if (failure) std::rethrow_exception(failure);
  return 0;
}

}  // namespace lockstep::cli
