#include "base/os/files.h"
#include "base/text.h"
#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

/// For a job with no id. Its agent makes one directory with a random name for all attempts, and
/// names ID_RANDOM/attempt_N/LOCAL_RANK/error.json in it. Empty if it does not.
std::string id_from_error_file(Variables& vars) {
  const Path attempt = Path(vars.text("TORCHELASTIC_ERROR_FILE")).parent_path().parent_path();
  const std::string name = attempt.parent_path().filename().string();
  if (!attempt.filename().string().starts_with("attempt_") || !name.starts_with("none_")) return "";
  return safe_in_file_name("torchrun-" + name.substr(name.find('_') + 1));
}

}  // namespace

std::optional<Launch> detect_torchrun(Variables& vars, const LaunchContext& /*context*/) {
  if (!vars.has("TORCHELASTIC_RUN_ID")) return std::nullopt;
  if (!vars.has("RANK") && !vars.has("WORLD_SIZE")) return std::nullopt;
  Launch launch =
      read_ranks(vars, "torchrun", {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"});
  Topology& topology = launch.topology;
  if (const auto nodes = vars.count("GROUP_WORLD_SIZE")) {
    set_num_nodes(launch, vars, "GROUP_WORLD_SIZE", *nodes);
  }
  const char* const limit = vars.has("GROUP_WORLD_SIZE") ? "GROUP_WORLD_SIZE" : "WORLD_SIZE";
  if (const auto node = vars.index("GROUP_RANK", limit)) {
    topology.node_rank = node;
    launch.node_rank_stated = true;
  }
  // Each agent shows only its own workers, unless a launcher around the agents merges them.
  launch.output_merged = topology.num_nodes == 1 || vars.has("SLURM_STEP_NUM_TASKS") ||
                         vars.has("OMPI_COMM_WORLD_SIZE") || vars.has("PMI_SIZE");
  if (vars.text("TORCHELASTIC_USE_AGENT_STORE") == "True") {
    launch.agent_port = vars.port("MASTER_PORT");
  }

  const std::string run = vars.text("TORCHELASTIC_RUN_ID");
  topology.launch_id = join({run, vars.text("MASTER_ADDR"), vars.text("MASTER_PORT"),
                             vars.text("TORCHELASTIC_RESTART_COUNT")},
                            "/");
  launch.stable_id = run == "none" ? id_from_error_file(vars) : safe_in_file_name(run);
  return launch;
}

}  // namespace lockstep
