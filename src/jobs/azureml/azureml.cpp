#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/console.h"
#include "base/hash.h"
#include "base/secrets.h"
#include "base/text.h"
#include "jobs/azureml/azureml_file.h"
#include "jobs/backend.h"
#include "jobs/shell.h"

namespace lockstep::jobs {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using State = JobStatus::State;

constexpr const char* kFileName = "job.yml";
/// There once the logs have been fetched. It lists the outputs of which nothing has come yet.
constexpr const char* kFetchedFile = "fetched";
constexpr auto kQueryTimeout = 5min;
constexpr auto kTransferTimeout = 24h;
constexpr const char* kRemedy =
    "correct what it names; `az login` and `az extension add --name ml` must have been run";

std::vector<std::string> az_words(std::vector<std::string> words,
                                  const std::vector<std::string>& scope) {
  words.insert(words.begin(), {"az", "ml", "job"});
  words.insert(words.end(), scope.begin(), scope.end());
  return words;
}

Command az_command(const std::vector<std::string>& words, const std::vector<std::string>& scope,
                   Environment env) {
  // Or az would ask, unseen, whether to install its extension.
  env.try_emplace("AZURE_EXTENSION_USE_DYNAMIC_INSTALL", "no");
  return tool_command(
      az_words(words, scope), std::move(env),
      "install the Azure CLI, then run `az extension add --name ml` and `az login`");
}

std::string az(const std::vector<std::string>& words, const std::vector<std::string>& scope,
               const Environment& env, std::chrono::seconds timeout,
               const std::vector<std::string>& given = {}) {
  const Command command = az_command(words, scope, env);
  const ToolResult result = run_tool(command, timeout);
  require_success(command, result, kRemedy, given);
  return result.out;
}

std::string render(const Plan& plan) {
  const auto scope = workspace_flags(plan.job.azureml, plan.work_dir);
  return fmt::format("# {}\n{}", shell_line(az_words({"create", "--file", kFileName}, scope)),
                     azureml_job_file(plan));
}

void check(const Plan& plan) {
  (void)az_command({}, {}, plan.env);
  const std::vector<std::string>& words = plan.job.command;
  const Path program = words.front();
  const bool may_be_made = !plan.job.setup.empty() || words.front().starts_with("${{");
  if (plan.job.azureml.code.empty() && program.is_relative() && program.has_parent_path() &&
      !may_be_made) {
    throw UsageError(program.string() + " would not be uploaded", "name its directory with --code");
  }
  for (const auto& [index, offset] : run_dir_arguments(words)) {
    if (!words[index].substr(offset).starts_with('/')) continue;
    console::warn(fmt::format(
        "unless the nodes mount {}, the run is lost with them; a relative --run-dir is kept",
        words[index].substr(offset)));
  }
}

void send(const Plan& plan, const Path& file, JobRecord& record) {
  record.scope = workspace_flags(plan.job.azureml, plan.work_dir);
  const std::string answer = az({"create", "--file", file, "--output", "json"}, record.scope,
                                plan.env, kTransferTimeout, plan.given_words());
  try {
    // Notes on the upload may come first.
    const auto start = answer.starts_with('{') ? 0 : answer.find("\n{") + 1;
    const auto job = nlohmann::json::parse(answer.substr(start));
    record.id = job.at("name");
    const nlohmann::json::json_pointer studio("/services/Studio/endpoint");
    if (job.contains(studio) && job.at(studio).is_string()) record.url = job.at(studio);
  } catch (const nlohmann::json::exception&) {
    throw Error(
        "az did not name the job that it made:\n" + redact_output(answer, plan.given_words()),
        "see with `az ml job list` whether the job was submitted");
  }
}

JobStatus status(const JobRecord& record, const Environment& env) {
  const std::string answer =
      az({"show", "--name", record.id, "--query", "status", "--output", "tsv"}, record.scope, env,
         kQueryTimeout);
  const std::string state(trim(answer));
  if (state == "Completed") return ended_with(0);
  if (state == "Failed") return ended_with(1);  // Azure ML does not give the program's status.
  if (state == "Canceled") return cancelled_status();
  if (state == "Paused" || state == "NotResponding") {  // Azure's own client stops waiting too.
    return {State::kFailed, 1, "Azure ML's status is " + state, true};
  }
  if (state == "Running") return {.state = State::kRunning};
  static const std::set<std::string> waiting = {"NotStarted", "Queued", "Preparing", "Provisioning",
                                                "Starting"};
  static const std::set<std::string> going = {"Finalizing", "CancelRequested"};
  if (waiting.contains(state)) return {.state = State::kPending, .detail = state};
  if (going.contains(state)) return {.state = State::kRunning, .detail = state};
  throw Error(fmt::format("az gives the job {} the unknown status '{}'", record.id, state),
              "look at the job in Azure ML studio");
}

void cancel(const JobRecord& record, const Environment& env) {
  az({"cancel", "--name", record.id}, record.scope, env, kQueryTimeout);
}

/// What an earlier job left there is moved aside, not removed.
void move_into_place(const Path& from, const Path& to) {
  make_directories(to.parent_path());
  if (is_there(to) && !fs::is_empty(to)) fs::rename(to, Path(to) += ".earlier-" + random_hex(2));
  fs::rename(from, to);
}

std::set<Path> entries_of(const Path& directory) {
  std::error_code ignored;
  return {fs::directory_iterator(directory, ignored), fs::directory_iterator()};
}

void download(const JobRecord& record, const Environment& env, const Path& staging,
              std::vector<std::string> what) {
  what.insert(what.begin(), {"download", "--name", record.id, "--download-path", staging});
  az(what, record.scope, env, kTransferTimeout);
}

void take_artifacts(const JobRecord& record, const Path& staging) {
  if (!is_there(staging / "artifacts")) return;
  const Path artifacts = record.directory / "artifacts";
  if (record.has_secrets) make_private(staging / "artifacts");
  move_into_place(staging / "artifacts", artifacts);
  for (const Path& log : entries_of(artifacts / "user_logs")) {  // The first is rank 0's.
    if (!log.filename().string().starts_with("std_log")) continue;
    fs::copy_file(log, staging / "log");
    if (record.has_secrets) make_private(staging / "log");
    return move_into_place(staging / "log", job_log(record.directory));
  }
}

/// Moves the outputs that have come into the job's directory, and out of `missing`.
void take_outputs(const JobRecord& record, const Path& staging, std::vector<std::string>& missing) {
  for (const Path& output : entries_of(staging / "named-outputs")) {
    if (fs::is_empty(output)) continue;
    move_into_place(output, record.directory / "outputs" / output.filename());
    std::erase(missing, output.filename().string());
  }
  // A job that may go on has yet to write its last outputs.
  if (read_result(record)) replace_file(record.state(kFetchedFile), join(missing, "\n"));
}

void fetch(const JobRecord& record, const Environment& env) {
  const Path staging = record.state("download");
  fs::remove_all(staging);
  std::vector<std::string> missing = record.outputs;
  if (is_there(record.state(kFetchedFile))) {
    missing = split(read_file(record.state(kFetchedFile), 1U << 20U), '\n');
  } else {
    download(record, env, staging, {"--all"});
    take_artifacts(record, staging);
    take_outputs(record, staging, missing);
  }
  // --all silently leaves out an output that the service does not report. By name, az looks for it.
  for (const std::string& name : std::vector(missing)) {
    download(record, env, staging, {"--output-name", name});
    take_outputs(record, staging, missing);
  }
  for (const std::string& name : missing) make_directories(record.directory / "outputs" / name);
}

void stream(const JobRecord& record, const Environment& env) {
  const Command command = az_command({"stream", "--name", record.id}, record.scope, env);
  const ToolResult result = run_tool(command, std::chrono::years(1), {.stdout_fd = STDOUT_FILENO});
  if (result.ok()) return;
  // It also fails when the job does, and then says why.
  if (!status(record, env).ended()) require_success(command, result, kRemedy);
  console::warn(result.complaint());
}

}  // namespace

const Backend kAzureMlBackend{.name = "azureml",
                              .file_name = kFileName,
                              .poll_interval = 30s,
                              .render = render,
                              .check = check,
                              .send = send,
                              .status = status,
                              .cancel = cancel,
                              .fetch = fetch,
                              .stream = stream};

}  // namespace lockstep::jobs
