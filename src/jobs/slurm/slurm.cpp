#include "jobs/slurm/slurm.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <set>

#include "base/console.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/utf8.h"
#include "jobs/array.h"
#include "jobs/backend.h"
#include "jobs/slurm/directives.h"
#include "jobs/slurm/slurm_script.h"
#include "options/config_file.h"

namespace lockstep::jobs {
namespace {

using namespace std::chrono_literals;
using State = JobStatus::State;

constexpr auto kTimeout = 5min;
constexpr std::streamoff kLogTailBytes = 1 << 20;
constexpr const char* kNoSlurm = "run this on a login node of the cluster, or load Slurm's module";

std::string render(const Plan& plan) {
  const Path& file = plan.job.slurm.script_template;
  if (file.empty()) return slurm_script(plan);
  std::string text(without_byte_order_mark(read_file(file, options::kMaxConfigBytes)));
  if (text.find('\0') != std::string::npos) {
    throw UsageError(file.string() + " is not a text file", "name a batch script, saved as UTF-8");
  }
  std::erase(text, '\r');  // sbatch refuses Windows' line ends.
  return slurm_script(plan, text);
}

void check(const Plan& plan) {
  (void)tool_command({"sbatch"}, plan.env, kNoSlurm);
  const Job& job = plan.job;
  const auto limit = job.time.value_or(0s);
  // Slurm may send the signal a minute early.
  if (job.slurm.requeue && limit > 0s && limit - signal_lead(job) < 90s) {
    console::warn(
        "with so short a time limit, the wall-time signal may end the program while it starts; "
        "give it more --time, or pass --requeue=false");
  }
}

void send(const Plan& plan, const Path& file, JobRecord& record) {
  if (plan.array) make_directories(job_log(record.directory, 0).parent_path());
  const Command sbatch =
      tool_command({"sbatch", "--parsable", file}, sbatch_environment(plan), kNoSlurm);
  const ToolResult result = run_tool(sbatch, kTimeout);
  require_success(sbatch, result, "change the flags that it objects to, and submit again",
                  plan.given_words());
  // "ID" or "ID;CLUSTER", after whatever a site's wrapper has to say.
  for (const std::string& line : split(result.out, '\n')) {
    const std::vector<std::string> parts = split(trim(line), ';');
    if (parts.empty() || parts.size() > 2) continue;
    const std::string id =
        parts[0].starts_with("Submitted batch job ") ? parts[0].substr(20) : parts[0];
    if (!parse_int(id)) continue;
    record.id = id;
    record.scope.assign(parts.size() - 1, "--clusters=" + parts.back());
  }
  if (record.id.empty()) {
    throw Error(
        "sbatch printed no job id:\n" + redact_output(result.complaint(), plan.given_words()),
        "see with squeue whether the job was submitted");
  }
  if (!trim(result.err).empty())
    console::warn(redact_output(std::string(trim(result.err)), plan.given_words()));
}

/// With none of the user's default filters or clusters, which could hide the job.
Command about_job(const JobRecord& record, Environment env, std::vector<std::string> words) {
  std::erase_if(env, [](const auto& entry) {
    return entry.first.starts_with("SQUEUE_") || entry.first.starts_with("SCANCEL_") ||
           entry.first == "SLURM_CLUSTERS";
  });
  words.insert(words.begin() + 1, record.scope.begin(), record.scope.end());
  return tool_command(std::move(words), std::move(env), kNoSlurm);
}

JobStatus read_state(const std::string& state, const std::string& reason) {
  static const std::set<std::string> failures = {
      "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"};
  if (state == "COMPLETED") return ended_with(0);
  if (state == "CANCELLED") return cancelled_status();
  if (failures.contains(state)) {
    return {State::kFailed, 1, state == "FAILED" ? "" : "Slurm's state is " + state};
  }
  // In a federation, another cluster has taken the job.
  if (state == "REVOKED") return {State::kFailed, 1, "Slurm's state is " + state, true};
  if (state == "RUNNING") return {.state = State::kRunning};
  if (state == "PENDING")
    return {.state = State::kPending, .detail = reason == "None" ? "" : reason};
  static const std::set<std::string> before_start = {"CONFIGURING", "EXPEDITING", "RESV_DEL_HOLD",
                                                     "SPECIAL_EXIT"};
  const bool waits = state.starts_with("REQUEUE") || before_start.contains(state);
  return {.state = waits ? State::kPending : State::kRunning, .detail = to_lower(state)};
}

/// By index in the array; a plain job has -1.
using Elements = std::map<std::int64_t, JobStatus>;

/// What the controller still remembers.
Elements ask_squeue(const JobRecord& record, const Environment& env, const ChildSetup& setup = {}) {
  const Command squeue = about_job(record, env,
                                   {"squeue", "--noheader", "--all", "--federation", "--array",
                                    "--states=all", "--format=%K|%T|%r", "--jobs=" + record.id});
  const ToolResult result = run_tool(squeue, kTimeout, setup);
  if (result.err.find("Invalid job id") != std::string::npos) return {};
  require_success(squeue, result, "try again when Slurm answers; the job is not affected");
  Elements elements;
  for (const std::string& line : split(result.out, '\n')) {
    const std::vector<std::string> fields = split(trim(line), '|');
    if (fields.size() < 3) continue;
    const JobStatus seen = read_state(fields[1], fields[2]);
    const std::int64_t index = parse_int(fields[0]).value_or(-1);
    // The cluster that has the job knows better than those that gave it up.
    if (!seen.may_go_on || !elements.contains(index)) elements[index] = seen;
  }
  return elements;
}

/// Slurm's word on how an element ended counts, but only the script knows its exit status.
void add_exit_statuses(const JobRecord& record, Elements& elements) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(record.state(""), ignored)) {
    if (entry.path().stem() != kExitStatusFile) continue;
    const auto code = parse_int(read_file(entry.path(), 64));
    if (!code || *code < 0 || *code > 255) continue;
    const std::string suffix = entry.path().extension();
    const std::int64_t index = suffix.empty() ? -1 : parse_int(suffix.substr(1)).value_or(-1);
    JobStatus& status =
        elements.try_emplace(index, ended_with(static_cast<int>(*code))).first->second;
    if (status.may_go_on) status = ended_with(static_cast<int>(*code));
    if (status.state == State::kFailed && *code != 0) status.exit_status = static_cast<int>(*code);
  }
}

JobStatus status(const JobRecord& record, const Environment& env) {
  Elements elements = ask_squeue(record, env);
  const auto count = [&](State state) {
    return std::ranges::count_if(elements,
                                 [&](auto& entry) { return entry.second.state == state; });
  };
  const auto first = [&](State state) {
    return std::ranges::find_if(elements, [&](auto& entry) { return entry.second.state == state; });
  };
  for (const State live : {State::kRunning, State::kPending}) {
    if (count(live) == 0) continue;
    if (record.elements == 0) return first(live)->second;
    return {.state = live,
            .detail = fmt::format("{} running and {} pending, of {}", count(State::kRunning),
                                  count(State::kPending), record.elements)};
  }
  add_exit_statuses(record, elements);
  // An elastic job that has lost its script cancels itself when its work is over.
  if (std::error_code absent; count(State::kCancelled) == std::ssize(elements) &&
                              exists(record.state(kRanksStatusFile), absent)) {
    const auto code = parse_int(read_file(record.state(kRanksStatusFile), 64));
    elements[-1] = ended_with(static_cast<int>(code.value_or(1)));
  }
  if (count(State::kFinished) >= std::max<std::int64_t>(1, record.elements)) return ended_with(0);
  if (record.cancelled()) return cancelled_status();
  if (count(State::kFailed) > 0) {
    const JobStatus& failed = first(State::kFailed)->second;
    if (record.elements > 0) return failed;
    return with_first_failure(job_log(record.directory), record.id, failed);
  }
  if (count(State::kCancelled) > 0) return cancelled_status();
  return {State::kFailed, 1, "Slurm no longer knows the job, and it left no exit status"};
}

void cancel(const JobRecord& record, const Environment& env) {
  const Command scancel = about_job(record, env, {"scancel", record.id});
  require_success(scancel, run_tool(scancel, kTimeout), "try again when Slurm answers");
}

}  // namespace

JobStatus with_first_failure(const Path& file, const std::string& job_id, JobStatus status) {
  constexpr std::string_view kExited = ": Exited with exit code ";
  constexpr std::string_view kPrefix = "srun: error: ";
  if (!status.detail.empty()) return status;
  std::ifstream log(file);
  if (!log.seekg(-kLogTailBytes, std::ios::end)) log.clear();
  std::string last_error;
  std::string cause;
  for (std::string line; std::getline(log, line);) {
    if (line.starts_with(kPrefix)) last_error = line.substr(kPrefix.size());
    if (line.find("Terminating StepId=" + job_id + ".") != std::string::npos) cause = last_error;
  }
  const auto at = cause.find(kExited);
  const auto code = at == std::string::npos ? 0 : parse_int(cause.substr(at + kExited.size()));
  if (code > 0 && code <= 255) {
    status.exit_status = static_cast<int>(*code);
    cause.erase(at);
  }
  status.detail = cause;
  return status;
}

std::map<std::int64_t, JobStatus> live_elements(const Path& job_dir, const Environment& env) {
  const JobRecord record = read_record(job_dir);
  if (record.id.empty() || read_result(record)) return {};
  Elements elements = ask_squeue(record, env);
  std::erase_if(elements, [](const auto& entry) { return entry.second.ended(); });
  return elements;
}

bool is_being_ended(const std::string& job_id, const Environment& env) {
  const auto goes_on = [](const auto& entry) {
    return entry.second.state == State::kRunning && entry.second.detail != "completing";
  };
  try {
    // If it is, Slurm signals every process of the job, squeue too.
    const Elements own = ask_squeue({.id = job_id}, env, {.ignored_signals = {SIGTERM, SIGUSR1}});
    return !std::ranges::all_of(own, goes_on);
  } catch (const Error&) {
    return false;
  }
}

const Backend kSlurmBackend{.name = "slurm",
                            .file_name = "job.sh",
                            .poll_interval = 10s,
                            .render = render,
                            .check = check,
                            .send = send,
                            .status = status,
                            .cancel = cancel};

}  // namespace lockstep::jobs
