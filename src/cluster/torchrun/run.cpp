#include "cluster/torchrun/run.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/console.h"
#include "base/hash.h"
#include "base/net/sockets.h"
#include "base/text.h"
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
  NodeGroup nodes(plan);
  Path logs;
  const auto ranks = [&](int attempt, SignalInbox& signals) {
    const NodePlace place = nodes.begin_attempt(signals);
    if (attempt == 0) logs = choose_log_directory(plan, place.run_id);
    if (logs.empty()) return rank_commands(plan, place, attempt, {});
    const Path directory = logs / fmt::format("attempt_{}", attempt);
    for (std::size_t rank = 0; rank < plan.ranks.size(); ++rank) {
      make_directories(directory / std::to_string(rank));
    }
    return rank_commands(plan, place, attempt, directory);
  };
  return supervise({.ranks = ranks,
                    .policy = plan.policy,
                    .max_restarts = plan.max_restarts,
                    .other_nodes = &nodes});
}

}  // namespace lockstep
