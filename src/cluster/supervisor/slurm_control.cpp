#include "cluster/supervisor/slurm_control.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/wait.h>

#include <csignal>
#include <optional>
#include <vector>

#include "base/console.h"
#include "base/text.h"
#include "cluster/supervisor/tool.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxComplaintBytes = 4096;

// Returns why the command failed, if it did.
std::optional<std::string> run_slurm_tool(const std::vector<std::string>& words,
                                          std::chrono::duration<double> timeout) {
  Environment env = current_environment();
  // The job is on this node's cluster. scontrol refuses a list of clusters, and scancel's filters
  // would make it pass over the job.
  std::erase_if(env, [](const auto& entry) {
    return entry.first == "SLURM_CLUSTERS" || entry.first.starts_with("SCANCEL_") ||
           entry.first.starts_with("SCONTROL_");
  });
  const auto program = find_program(words.front(), env);
  if (!program) return words.front() + " is not in PATH";

  // Slurm signals every process of the job, this one too, before it has printed its answer.
  const ToolResult result =
      run_tool({*program, words, env}, timeout, {.ignored_signals = {SIGTERM, SIGUSR1, SIGUSR2}});
  const int status = result.wait_status;
  if (result.ok() || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM)) return std::nullopt;
  return result.complaint().substr(0, kMaxComplaintBytes);
}

}  // namespace

void requeue_slurm_job(const std::string& id, std::chrono::duration<double> timeout) {
  std::optional<std::string> failure;
  try {
    failure = run_slurm_tool({"scontrol", "requeue", id}, timeout);
  } catch (const UsageError& error) {
    failure = split(error.what(), '\n').front();
  }
  if (!failure) return;
  throw Error(fmt::format("`scontrol requeue {}` failed: {}", id, *failure),
              "submit the job again with the same run directory, and it will resume; Slurm "
              "requeues only batch jobs, and some sites only those submitted with --requeue");
}

void cancel_slurm_job(const std::string& id) {
  if (const auto failure = run_slurm_tool({"scancel", id}, std::chrono::seconds(30)))
    console::warn(fmt::format("`scancel {}` failed: {}", id, *failure));
}

bool kill_slurm_step(const std::string& job_and_step) noexcept {
  return signal_slurm_steps(job_and_step, "KILL");
}

bool signal_slurm_steps(const std::string& id, const char* signal) noexcept {
  try {
    const std::string flag = fmt::format("--signal={}", signal);
    // Without --ctld, scancel calls each node itself, and its own may kill it before the rest hear.
    const std::vector<std::string> words{"scancel", "--ctld", flag, id};
    const auto failure = run_slurm_tool(words, std::chrono::seconds(30));
    if (!failure) return true;
    console::record(fmt::format("`{}` failed: {}", join(words, " "), *failure));
  } catch (const std::exception& error) {
    console::record(error.what());  // Not on the console, whose last lines give the job's cause.
  }
  return false;
}

}  // namespace lockstep
