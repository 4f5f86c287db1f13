#include <algorithm>
#include <nlohmann/json.hpp>

#include "cluster/launchers/launch.h"

// SageMaker starts a training job's program once on each host.
namespace lockstep {

std::vector<std::string> sagemaker_hosts(Variables& vars) {
  if (!vars.has("SM_HOSTS")) return {};
  const auto list = nlohmann::json::parse(vars.text("SM_HOSTS"), nullptr, false);
  if (!list.is_array() || list.empty() ||
      !std::ranges::all_of(list, [](const nlohmann::json& host) { return host.is_string(); })) {
    vars.refuse("SM_HOSTS", "is not a JSON list of host names");
  }
  return list.get<std::vector<std::string>>();
}

std::optional<Launch> detect_sagemaker(Variables& vars) {
  const std::vector<std::string> hosts = sagemaker_hosts(vars);
  if (hosts.size() < 2) return std::nullopt;
  const auto own = std::ranges::find(hosts, vars.text("SM_CURRENT_HOST"));
  if (own == hosts.end()) vars.refuse("SM_CURRENT_HOST", "is not among " + vars.show("SM_HOSTS"));

  const auto node = static_cast<int>(own - hosts.begin());
  const auto nodes = static_cast<int>(hosts.size());
  Launch launch;
  launch.topology = {.launcher = "sagemaker",
                     .rank = node,
                     .world_size = nodes,
                     .local_rank = 0,
                     .local_world_size = 1,
                     .node_rank = node,
                     .num_nodes = nodes,
                     .main_address = hosts.front(),
                     .launch_id = vars.text("TRAINING_JOB_NAME") + "/" + hosts.front()};
  launch.size_origin = launch.local_origin = launch.nodes_origin = vars.show("SM_HOSTS");
  launch.node_rank_stated = true;
  launch.output_merged = false;
  return launch;
}

}  // namespace lockstep
