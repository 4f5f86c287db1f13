#include "cluster/launchers/supervised.h"

#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

std::string as_text(std::optional<int> number) { return number ? std::to_string(*number) : ""; }

}  // namespace

Environment describe_supervised_rank(const LaunchPlan& plan, const Topology& rank) {
  // What is unknown is set too, as blank, so that no inherited value shows through.
  return {{"LOCKSTEP_STARTED_BY", rank.launcher},
          {"LOCKSTEP_RANK", as_text(rank.rank)},
          {"LOCKSTEP_WORLD_SIZE", as_text(rank.world_size)},
          {"LOCKSTEP_LOCAL_RANK", as_text(rank.local_rank)},
          {"LOCKSTEP_LOCAL_WORLD_SIZE", as_text(rank.local_world_size)},
          {"LOCKSTEP_NODE_RANK", as_text(rank.node_rank)},
          {"LOCKSTEP_NUM_NODES", as_text(rank.num_nodes)},
          {"LOCKSTEP_MAIN_ADDRESS", rank.main_address.value_or("")},
          {"LOCKSTEP_MAIN_PORT", as_text(rank.main_port)},
          {"LOCKSTEP_LAUNCH_ID", rank.launch_id},
          {"LOCKSTEP_STABLE_ID", plan.stable_id},
          {"LOCKSTEP_SINGLE_NODE", plan.single_node ? "1" : ""},
          {"LOCKSTEP_OUTPUT_MERGED", plan.output_merged ? "1" : ""},
          {"LOCKSTEP_NODE_RANK_STATED", plan.node_rank_stated ? "1" : ""}};
}

std::optional<LaunchPlan> read_supervised_rank(const Environment& env) {
  Variables vars(env);
  if (!vars.has("LOCKSTEP_STARTED_BY")) return std::nullopt;
  LaunchPlan plan;
  Topology& rank = plan.topology;
  rank = read_ranks(vars, vars.text("LOCKSTEP_STARTED_BY"),
                    {"LOCKSTEP_RANK", "LOCKSTEP_WORLD_SIZE", "LOCKSTEP_LOCAL_RANK",
                     "LOCKSTEP_LOCAL_WORLD_SIZE"})
             .topology;
  rank.node_rank = vars.index("LOCKSTEP_NODE_RANK", "LOCKSTEP_WORLD_SIZE");
  rank.num_nodes = vars.count("LOCKSTEP_NUM_NODES");
  if (vars.has("LOCKSTEP_MAIN_ADDRESS")) rank.main_address = vars.text("LOCKSTEP_MAIN_ADDRESS");
  rank.main_port = vars.port("LOCKSTEP_MAIN_PORT");
  rank.launch_id = variable(env, "LOCKSTEP_LAUNCH_ID");
  plan.stable_id = vars.text("LOCKSTEP_STABLE_ID");
  plan.supervised = true;
  plan.single_node = vars.has("LOCKSTEP_SINGLE_NODE");
  plan.output_merged = vars.has("LOCKSTEP_OUTPUT_MERGED");
  plan.node_rank_stated = vars.has("LOCKSTEP_NODE_RANK_STATED");
  plan.variables = vars.used();
  return plan;
}

std::vector<std::string> supervised_variable_names() {
  std::vector<std::string> names;
  for (const auto& entry : describe_supervised_rank({}, {})) names.push_back(entry.first);
  return names;
}

}  // namespace lockstep
