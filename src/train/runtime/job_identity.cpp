#include "train/runtime/job_identity.h"

#include <array>
#include <ctime>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "cluster/rendezvous/job_credentials.h"

namespace lockstep {
namespace {

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", &local)};
}

}  // namespace

Credentials rank_credentials(const LaunchPlan& plan, const Environment& env,
                             const Path& directory) {
  if (plan.topology.world_size == 1) return {};
  const std::string& launch_id = plan.topology.launch_id;
  const std::string launch = launch_id.empty() ? join(command_line(), " ") : launch_id;
  return job_credentials(launch + "\n" + variable(env, "LOCKSTEP_ATTEMPT"), env, directory);
}

std::string options_fingerprint(const Settings& settings) {
  static const std::set<std::string> per_host = {"ckpt-path",
                                                 "device-ids",
                                                 "devices",
                                                 "enable-model-summary",
                                                 "enable-progress-bar",
                                                 "grace-period",
                                                 "init-weights",
                                                 "launcher",
                                                 "logger",
                                                 "max-time",
                                                 "min-nodes",
                                                 "num-nodes",
                                                 "num-workers",
                                                 "prefetch-factor",
                                                 "run-dir",
                                                 "threads",
                                                 "timeout"};
  std::string lines;
  for (const auto& [name, setting] : settings) {
    if (setting.from_program ? setting.shapes_training : !per_host.contains(name)) {
      lines += "--" + name + "=" + setting.json + "\n";
    }
  }
  return lines;
}

Path default_run_directory(const LaunchPlan& plan, const Settings& settings,
                           const std::string& program, const Environment& env) {
  const std::string for_this_job = variable(env, "LOCKSTEP_RUN_ROOT");
  const Path root = for_this_job.empty() ? "runs" : for_this_job;
  if (plan.job) {
    // One job may train several things. Options that a resume may change must not move the run.
    Sha256 trained;
    trained.update(program);
    for (const auto& [name, setting] : settings) {
      if (setting.shapes_training || name == "seed" || name == "batch-size" ||
          name == "global-batch-size") {
        trained.update(name + "=" + setting.json);
      }
    }
    const std::string step = plan.job->step_id.empty() ? "" : "." + plan.job->step_id;
    return root /
           (plan.job->scheduler + "-" + plan.job->id + step + "-" + trained.hex().substr(0, 6));
  }
  if (plan.topology.launcher != "none" && !plan.stable_id.empty()) return root / plan.stable_id;
  return root / (timestamp() + "-" + random_hex(2));
}

}  // namespace lockstep
