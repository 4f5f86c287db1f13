#include <fmt/format.h>
#include <lockstep/flags.h>

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/console.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cluster/plan/cpus.h"
#include "cluster/plan/plan.h"
#include "options/command.h"

namespace lockstep::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Findings {
  std::string host;
  LaunchPlan plan;
  CpuGrant grant;
  CpuBudget budget;
};

/// The other ranks' affinities take a rendezvous to learn. Ranks that are started here inherit this
/// one, and launched ranks have it too unless a launcher bound each to CPUs of its own.
CpuBudget estimate_budget(const LaunchPlan& plan, const CpuGrant& grant, const Environment& env) {
  const bool bound = plan.ranks_to_start.size() <= 1 && std::ssize(grant.affinity) < grant.online &&
                     (env.contains("OMPI_MCA_orte_bound_at_launch") ||
                      !variable(env, "SLURM_CPU_BIND_LIST").empty());
  const auto ranks = static_cast<std::size_t>(plan.topology.local_world_size.value_or(1));
  std::vector<std::string> affinities(ranks, bound ? "" : encode_affinity(grant));
  affinities.front() = encode_affinity(grant);
  return budget_cpus(grant, affinities, std::nullopt, env);
}

std::string as_json(const Findings& found) {
  const LaunchPlan& plan = found.plan;
  const Topology& topology = plan.topology;
  const Json report{
      {"launcher", topology.launcher},
      {"rank", topology.rank},
      {"world_size", topology.world_size},
      {"local_rank", or_null(topology.local_rank)},
      {"local_world_size", or_null(topology.local_world_size)},
      {"node_rank", or_null(topology.node_rank)},
      {"num_nodes", or_null(topology.num_nodes)},
      {"main_address", or_null(topology.main_address)},
      {"main_port", or_null(plan.agent_port ? plan.agent_port : topology.main_port)},
      {"host", found.host},
      {"job", plan.job ? Json{{"scheduler", plan.job->scheduler}, {"id", plan.job->id}} : Json()},
      {"cpus", found.budget.cpus},
      {"threads", found.budget.threads},
      {"variables", plan.variables}};
  // One line, so that many ranks' reports in one stream stay apart. Variables need not be UTF-8.
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string position(std::optional<int> index, std::optional<int> count) {
  if (!index && !count) return "found at the rendezvous";
  const auto show = [](std::optional<int> value) { return value ? std::to_string(*value) : "?"; };
  return show(index) + " of " + show(count);
}

std::string describe_port(const LaunchPlan& plan) {
  if (plan.agent_port) return fmt::format("{} is torchrun's; another is chosen", *plan.agent_port);
  return plan.topology.main_port ? std::to_string(*plan.topology.main_port) : "chosen at the start";
}

std::string describe_job(const std::optional<SchedulerJob>& job) {
  if (!job) return "none";
  std::string text = job->scheduler + " " + job->id;
  if (!job->step_id.empty()) text += ", step " + job->step_id;
  if (job->deadline) {
    const std::time_t seconds = std::chrono::system_clock::to_time_t(*job->deadline);
    std::tm utc{};
    std::array<char, 32> time{};
    std::strftime(time.data(), time.size(), "%F %T UTC", ::gmtime_r(&seconds, &utc));
    text += fmt::format(", ends {}", time.data());
  }
  return text;
}

std::string as_text(const Findings& found) {
  const LaunchPlan& plan = found.plan;
  const Topology& topology = plan.topology;
  std::vector<std::string> lines;
  const auto add = [&](std::string_view label, const std::string& value) {
    lines.push_back(fmt::format("{:<14}{}", label, value));
  };
  add("host", found.host);
  add("launcher", topology.launcher);
  add("rank", position(topology.rank, topology.world_size));
  add("local rank", position(topology.local_rank, topology.local_world_size));
  add("node", position(topology.node_rank, topology.num_nodes));
  if (const auto count = std::ssize(plan.ranks_to_start); count > 1) {
    add("starts", fmt::format("ranks {}-{}", topology.rank, topology.rank + count - 1));
  }
  add("main address", topology.main_address.value_or("found at the rendezvous"));
  add("main port", describe_port(plan));
  add("job", describe_job(plan.job));
  add("CPUs",
      fmt::format("{} of this host's {}", encode_affinity(found.grant), found.grant.online));
  add("threads", fmt::format("{}, from {}", found.budget.threads, found.budget.reason));
  std::string_view label = "read from";
  for (const auto& [name, value] : plan.variables) {
    add(std::exchange(label, ""), fmt::format("{}={}", name, value));
  }
  return join(lines, "\n");
}

}  // namespace

int run_env(const std::vector<std::string>& arguments) {
  bool json = false;
  LaunchRequest request;
  Flags flags("Shows the launcher, rank, job and CPUs that training would find. Uses no network.");
  flags.add("json", json, "Print one line of JSON");
  flags.add("launcher", request.launcher, "none turns detection off").choices({"auto", "none"});
  flags.add("devices", request.devices, "Ranks a node; unset, as launched").at_least(1);
  flags.add("num-nodes", request.num_nodes, "Nodes; unset, as launched").at_least(1);
  if (parse_command("lockstep env [FLAGS]", arguments, flags) == ParseOutcome::kAnswered) return 0;

  const Environment env = current_environment();
  Findings found{.host = host_name()};
  found.plan = plan_launch(env, found.host, request);
  for (const std::string& warning : found.plan.warnings) console::warn(warning);
  if (const auto ranks = static_cast<int>(found.plan.ranks_to_start.size()); ranks > 0) {
    if (const auto note = widen_affinity_for_ranks(env, ranks)) console::warn(*note);
  }
  found.grant = read_cpu_grant(env);
  found.budget = estimate_budget(found.plan, found.grant, env);
  console::info(json ? as_json(found) : as_text(found));
  return 0;
}

}  // namespace lockstep::cli
