#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/console.h"
#include "base/hash.h"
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
constexpr const char* kFetchedFile = "fetched";
constexpr auto kQuestionTimeout = 5min;
constexpr auto kTransferTimeout = 24h;
constexpr const char* kRemedy =
    "mend what it names; `az login` and `az extension add --name ml` must have been run";

std::vector<std::string> az_words(std::vector<std::string> words,
                                  const std::vector<std::string>& scope) {
  words.insert(words.begin(), {"az", "ml", "job"});
  words.insert(words.end(), scope.begin(), scope.end());
  return words;
}

Command az_command(const std::vector<std::string>& words, const std::vector<std::string>& scope) {
  Environment env = current_environment();
  // Or az would ask, unseen, whether to install its extension.
  env.try_emplace("AZURE_EXTENSION_USE_DYNAMIC_INSTALL", "no");
  return tool_command(
      az_words(words, scope), std::move(env),
      "install the Azure CLI, then run `az extension add --name ml` and `az login`");
}

std::string az(const std::vector<std::string>& words, const std::vector<std::string>& scope,
               std::chrono::seconds timeout, const ChildSetup& setup = {}) {
  const Command command = az_command(words, scope);
  const ToolResult result = run_tool(command, timeout, setup);
  require_success(command, result, kRemedy);
  return result.out;
}

std::string render(const Plan& plan) {
  const auto scope = workspace_flags(plan.job.azureml, plan.work_dir);
  return fmt::format("# {}\n{}", shell_line(az_words({"create", "--file", kFileName}, scope)),
                     azureml_job_file(plan));
}

void check(const Plan& plan) {
  (void)az_command({}, {});
  const std::vector<std::string>& words = plan.job.command;
  const Path program = words.front();
  if (plan.job.azureml.code.empty() && program.is_relative() && program.has_parent_path()) {
    console::warn(program.string() + " is not uploaded; name its directory with --code");
  }
  for (std::size_t at = 1; at < words.size(); ++at) {
    const auto [flag, attached] = split_assignment(words[at]);
    if (flag != "--run-dir" && flag != "--run_dir") continue;
    const std::string& value = attached.empty() && at + 1 < words.size() ? words[at + 1] : attached;
    if (value.find("${{") != std::string::npos) continue;
    console::warn(fmt::format(
        "--run-dir {} is on a node's own disk, and lost on a pre-emption; leave it out, or write "
        "'${{{{outputs.runs}}}}/NAME'",
        value));
  }
}

void send(const Plan& plan, const Path& file, JobRecord& record) {
  record.scope = workspace_flags(plan.job.azureml, plan.work_dir);
  const std::string answer =
      az({"create", "--file", file, "--output", "json"}, record.scope, kTransferTimeout);
  try {
    // Notes on the upload may come first.
    const auto start = answer.starts_with('{') ? 0 : answer.find("\n{") + 1;
    const auto job = nlohmann::json::parse(answer.substr(start));
    record.id = job.at("name");
    const nlohmann::json::json_pointer studio("/services/Studio/endpoint");
    if (job.contains(studio) && job.at(studio).is_string()) record.url = job.at(studio);
  } catch (const nlohmann::json::exception&) {
    throw Error("az did not name the job that it made:\n" + answer,
                "see with `az ml job list` whether the job was submitted");
  }
}

JobStatus status(const JobRecord& record) {
  const std::string answer =
      az({"show", "--name", record.id, "--query", "status", "--output", "tsv"}, record.scope,
         kQuestionTimeout);
  const std::string state(trim(answer));
  if (state == "Completed") return ended_with(0);
  if (state == "Failed") return ended_with(1);  // Azure ML does not give the program's status.
  if (state == "Canceled") return cancelled_status();
  if (state == "Running") return {.state = State::kRunning};
  static const std::set<std::string> waiting = {"NotStarted",   "Queued",   "Preparing",
                                                "Provisioning", "Starting", "Paused"};
  static const std::set<std::string> going = {"Finalizing", "CancelRequested", "NotResponding"};
  if (waiting.contains(state)) return {.state = State::kPending, .detail = state};
  if (going.contains(state)) return {.state = State::kRunning, .detail = state};
  throw Error(fmt::format("az gives the job {} the unknown status '{}'", record.id, state),
              "look at the job in Azure ML studio");
}

void cancel(const JobRecord& record) {
  az({"cancel", "--name", record.id}, record.scope, kQuestionTimeout);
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

void fetch(const JobRecord& record) {
  if (is_there(record.state(kFetchedFile))) return;
  const Path staging = record.state("download");
  fs::remove_all(staging);
  az({"download", "--name", record.id, "--all", "--download-path", staging}, record.scope,
     kTransferTimeout);
  for (const Path& output : entries_of(staging / "named-outputs")) {
    move_into_place(output, record.directory / "outputs" / output.filename());
  }
  if (is_there(staging / "artifacts")) {
    const Path artifacts = record.directory / "artifacts";
    move_into_place(staging / "artifacts", artifacts);
    for (const Path& log : entries_of(artifacts / "user_logs")) {  // The first is rank 0's.
      if (!log.filename().string().starts_with("std_log")) continue;
      fs::copy_file(log, job_log(record.directory), fs::copy_options::overwrite_existing);
      break;
    }
  }
  replace_file(record.state(kFetchedFile), "");
}

void stream(const JobRecord& record) {
  const Command command = az_command({"stream", "--name", record.id}, record.scope);
  const ToolResult result = run_tool(command, std::chrono::years(1), {.stdout_fd = STDOUT_FILENO});
  if (result.ok()) return;
  // It also fails when the job does, and then says why.
  if (!status(record).ended()) require_success(command, result, kRemedy);
  console::warn(result.complaint());
}

}  // namespace

const Backend kAzureMlBackend{.name = "azureml",
                              .file_name = kFileName,
                              .patience = 30s,
                              .render = render,
                              .check = check,
                              .send = send,
                              .status = status,
                              .cancel = cancel,
                              .fetch = fetch,
                              .stream = stream};

}  // namespace lockstep::jobs
