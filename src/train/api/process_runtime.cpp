#include "train/api/process_runtime.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "base/console.h"
#include "cluster/supervisor/supervisor.h"
#include "train/api/resolve.h"
#include "train/runtime/supervision.h"

namespace lockstep {
namespace {

// Never destroyed: the watchdog may need it while the process exits.
Runtime* joined = nullptr;
// A rank has unset the variables that gave it its place, so a second plan would make it a
// supervisor.
bool has_been_a_rank = false;

Host program_host(const RuntimeOptions& options) {
  const Environment env = current_environment();
  const auto supervise = [options](const LaunchPlan& plan, const Path& default_run_dir) {
    become_supervisor(own_command(), plan, options, default_run_dir);
  };
  return {.env = env,
          .start_ranks = supervise,
          .handles_signals = true,
          .tunes_process = true,
          .installs_kernels = variable(env, "LOCKSTEP_KERNELS") != "libtorch"};
}

/// For a program that does not go through lockstep::main.
void at_process_exit(int status, void* /*unused*/) {
  if (joined == nullptr || joined->member().pid != ::getpid()) return;
  if (status == 0 || status > 128) return leave_job();
  fail_job(fmt::format("the program exited with status {}", status), status);
}

}  // namespace

Runtime& join_job(const TrainerOptions& options, const Settings& settings) {
  if (joined != nullptr) return *joined;
  if (std::exchange(has_been_a_rank, true)) {
    throw UsageError("a Trainer was made after this process had left its job",
                     "make all Trainers inside one call of lockstep::main_with_options");
  }
  const RuntimeOptions resolved = resolve_runtime(options);
  try {
    return adopt_job(Runtime::start(resolved, program_host(resolved), settings));
  } catch (const LaunchRefused&) {
    has_been_a_rank = false;
    throw;
  }
}

Runtime& adopt_job(std::unique_ptr<Runtime> runtime) {
  joined = runtime.release();
  ::on_exit(at_process_exit, nullptr);
  return *joined;
}

void leave_job() {
  if (Runtime* const runtime = std::exchange(joined, nullptr)) runtime->finish();
}

void fail_job(const std::string& cause, int exit_status) {
  if (joined != nullptr) joined->link().fail(cause, exit_status);
  if (!report_to_supervisor(cause, exit_status)) console::error(cause);
}

}  // namespace lockstep
