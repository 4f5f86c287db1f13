#include "cluster/torchrun/run.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/console.h"
#include "base/hash.h"
#include "base/net/sockets.h"
#include "base/text.h"
#include "cluster/elastic/elastic_group.h"
#include "cluster/supervisor/supervisor.h"
#include "cluster/torchrun/node_group.h"

namespace lockstep {
namespace {

// As torchrun lays them out. The random part keeps apart nodes that share a file system.
Path choose_log_directory(const RunPlan& plan, std::string run_id) {
  const bool writes_files =
      std::ranges::any_of(plan.ranks, [](const auto& rank) { return rank.to_file != 0; });
  if (!plan.log_directory && !writes_files) return {};
  std::ranges::replace_if(
      run_id, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  const Path root =
      plan.log_directory ? *plan.log_directory : std::filesystem::temp_directory_path();
  Path directory =
      std::filesystem::absolute(root / fmt::format("{:.64}_{}", run_id, random_hex(4)));
  if (!plan.log_directory) console::warn("no --log-dir, so logs go to " + directory.string());
  return directory;
}

/// In the program's run directory if its command line names one, and else beside the default ones.
Path meeting_directory(const RunPlan& plan, const std::string& job) {
  const std::vector<std::string>& words = plan.command.arguments;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string flag = words[at].substr(0, words[at].find('='));
    if (flag != "--run-dir" && flag != "--run_dir") continue;
    if (flag != words[at]) return Path(words[at].substr(flag.size() + 1)) / kBoardName;
    if (at + 1 < words.size()) return Path(words[at + 1]) / kBoardName;
  }
  const std::string root = variable(plan.command.environment, "LOCKSTEP_RUN_ROOT");
  return Path(root.empty() ? "runs" : root) / fmt::format("{}-{:.12}", kBoardName, sha256_hex(job));
}

ElasticPlan elastic_plan_of(const RunPlan& plan) {
  const MeetingPlan& meeting = plan.meeting;
  std::vector<std::string> words = plan.command.arguments;
  words.front() =
      Path(words.front()).filename();  // Nodes may keep their Python in different places.
  for (const int port : meeting.ports) words.push_back(std::to_string(port));
  const std::string job = meeting.job.empty() ? join(words, " ") : meeting.job;
  const std::vector<std::string> named = resolve(meeting.host);
  const std::vector<std::string> own = interface_addresses();
  const bool is_on_loopback =
      meeting.host == "localhost" || is_loopback(numeric_address(meeting.host).value_or(""));
  const bool is_named = is_on_loopback || meeting.host == host_name() ||
                        std::ranges::find_first_of(named, own) != named.end();
  return {.directory = meeting_directory(plan, job),
          .job = job,
          .min_nodes = meeting.min_nodes.value_or(1),
          .most_members = meeting.nodes,
          .order = meeting.node_rank.value_or(is_named ? 0 : 1),
          .node = fmt::format("{} {}", host_name(), ::getpid()),
          .ranks = static_cast<int>(plan.ranks.size()),
          .is_on_loopback = is_on_loopback,
          .may_found = meeting.is_host.value_or(is_named),
          .last_call = meeting.last_call,
          .join_timeout = meeting.join_timeout};
}

NodePlace place_in(const ElasticPlace& place, const MeetingPlan& meeting) {
  const Generation& generation = place.generation;
  return {.node_rank = place.node_rank,
          .first_rank = place.first_rank,
          .world_size = place.world_size,
          .nodes = place.nodes,
          .master_address = generation.address,
          .master_port = generation.members.front().free_port,
          .run_id = meeting.run_id.empty() ? generation.run_id : meeting.run_id,
          .job_token = generation.token};
}

}  // namespace

int count_gpus(const Environment& env, const Path& devices) {
  // Slurm and containers leave the files of other jobs' GPUs in place, but refuse to open them.
  int usable = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(devices, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("nvidia") && parse_int(name.substr(6)) &&
        UniqueFd(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC))) {
      ++usable;
    }
  }
  if (usable == 0 || !env.contains("CUDA_VISIBLE_DEVICES")) return usable;
  // CUDA stops at the first entry that names no device.
  const auto listed = split(variable(env, "CUDA_VISIBLE_DEVICES"), ',');
  const auto end = std::ranges::find_if_not(listed, [&](const std::string& entry) {
    const auto index = parse_int(entry).value_or(-1);
    return (index >= 0 && index < usable) || trim(entry).starts_with("GPU-") ||
           trim(entry).starts_with("MIG-");
  });
  return static_cast<int>(end - listed.begin());
}

int run_job(const RunPlan& plan) {
  for (const std::string& warning : plan.meeting.warnings) console::warn(warning);
  allow_open_files(8 * plan.ranks.size() + 256);
  std::optional<Path> logs;
  const auto ranks = [&](const NodePlace& place, int attempt) {
    if (!logs) logs = choose_log_directory(plan, place.run_id);
    if (logs->empty()) return rank_commands(plan, place, attempt, {});
    const Path directory = *logs / fmt::format("attempt_{}", attempt);
    for (std::size_t rank = 0; rank < plan.ranks.size(); ++rank) {
      make_directories(directory / std::to_string(rank));
    }
    return rank_commands(plan, place, attempt, directory);
  };
  SupervisorOptions options{.policy = plan.policy, .max_restarts = plan.max_restarts};
  if (plan.meeting.min_nodes) {
    return supervise_elastically(elastic_plan_of(plan), options, [&](const ElasticPlace& place) {
      return ranks(place_in(place, plan.meeting), place.generation.restarts);
    });
  }
  NodeGroup nodes(plan);
  options.ranks = [&](int attempt, SignalInbox& signals) {
    return ranks(nodes.begin_attempt(signals), attempt);
  };
  options.other_nodes = &nodes;
  return supervise(options);
}

}  // namespace lockstep
