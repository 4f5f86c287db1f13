#include <lockstep/error.h>

#include <algorithm>

#include "base/os/files.h"
#include "base/text.h"
#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

std::vector<std::string> words_of(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter >= 0 && letter < ' '; }, ' ');
  auto words = split(text, ' ');
  std::erase(words, "");
  return words;
}

/// The host of each slot, in order. Runs of one host may be cut short after two.
std::vector<std::string> read_slots(Variables& vars) {
  if (vars.has("LSB_MCPU_HOSTS")) {
    const auto words = words_of(vars.text("LSB_MCPU_HOSTS"));
    std::vector<std::string> slots;
    for (std::size_t i = 0; i < words.size(); i += 2) {
      const auto count = i + 1 < words.size() ? parse_int(words[i + 1]).value_or(0) : 0;
      if (count < 1) vars.refuse("LSB_MCPU_HOSTS", "is not a list of hosts and slot counts");
      slots.insert(slots.end(), count > 1 ? 2 : 1, words[i]);
    }
    return slots;
  }
  if (vars.has("LSB_HOSTS")) return words_of(vars.text("LSB_HOSTS"));
  if (!vars.has("LSB_DJOB_RANKFILE")) return {};
  try {
    return words_of(read_file(vars.text("LSB_DJOB_RANKFILE"), 64U << 20U));
  } catch (const Error&) {
    vars.refuse("LSB_DJOB_RANKFILE", "is not a readable file of at most 64 MiB");
  }
}

}  // namespace

std::optional<Launch> detect_jsrun(Variables& vars, const LaunchContext& context) {
  if (!vars.has("JSM_NAMESPACE_RANK") && !vars.has("JSM_NAMESPACE_SIZE")) return std::nullopt;
  // jsrun may set Open MPI's variables as well. Where they differ, an mpirun runs inside it.
  if (vars.has("OMPI_COMM_WORLD_SIZE") &&
      vars.count("OMPI_COMM_WORLD_SIZE") != vars.count("JSM_NAMESPACE_SIZE")) {
    return std::nullopt;
  }
  Launch launch = read_ranks(vars, "lsf",
                             {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE",
                              "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"});
  launch.can_run_mpi = true;
  auto slots = read_slots(vars);
  if (slots.size() > 1) slots.erase(slots.begin());  // The launch node, which runs no rank.
  const auto hosts = distinct_hosts(std::move(slots));
  if (!hosts.empty()) launch.topology.main_address = hosts.front();
  estimate_node_rank(launch.topology, hosts, context.host);
  if (vars.has("PMIX_NAMESPACE")) {
    launch.topology.launch_id = vars.text("LSB_JOBID") + "/" + vars.text("PMIX_NAMESPACE");
  }
  return launch;
}

std::optional<SchedulerJob> detect_lsf_job(Variables& vars) {
  if (!vars.has("LSB_JOBID")) return std::nullopt;
  std::string id = vars.text("LSB_JOBID");
  // The elements of an array share their job id; outside one the index is 0.
  const std::string element = vars.text("LSB_JOBINDEX");
  if (!element.empty() && element != "0") id += "_" + element;
  return SchedulerJob{.scheduler = "lsf", .id = safe_in_file_name(id)};
}

std::vector<std::string> lsf_job_hosts(Variables& vars) { return distinct_hosts(read_slots(vars)); }

}  // namespace lockstep
