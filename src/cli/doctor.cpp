#include <lockstep/error.h>

#include "cli/commands.h"
#include "cli/doctor_checks.h"
#include "options/command.h"
#include "train/api/guarded_main.h"

namespace lockstep::cli {

int run_doctor(const std::vector<std::string>& arguments) {
  TrainerOptions options{.timeout = Seconds(60)};
  double timeout = options.timeout.count();
  Flags flags(
      "Starts as a training job would, under any launcher, and checks that all ranks reach each "
      "other, and how fast.");
  flags.add("accelerator", options.accelerator, "auto: GPUs if any is visible")
      .choices({"auto", "cpu", "gpu"});
  flags.add("devices", options.devices, "Ranks a node; unset: as launched").at_least(1);
  flags.add("num-nodes", options.num_nodes, "Nodes; unset: as launched").at_least(1);
  flags.add("backend", options.backend, "The engine to check").choices({"auto", "gloo", "mpi"});
  flags.add("launcher", options.launcher, "none turns detection off").choices({"auto", "none"});
  flags.add("run-dir", options.run_dir, "The directory to check; unset: the current one");
  flags.add("timeout", timeout, "Seconds to wait for a rank").above(0);
  if (parse_command("lockstep doctor [FLAGS]", arguments, flags) == ParseOutcome::kAnswered)
    return 0;
  options.timeout = Seconds(timeout);
  if (options.run_dir.empty()) options.run_dir = ".";
  return run_guarded([&] { run_doctor_checks(options); });
}

}  // namespace lockstep::cli
