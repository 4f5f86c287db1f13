#include "jobs/plan/plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>
#include <set>

#include "base/hash.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cluster/rendezvous/job_credentials.h"
#include "jobs/plan/quantities.h"
#include "options/flag.h"
#include "options/values.h"

namespace lockstep::jobs {
namespace {

std::string quoted_safely(const std::string& text) { return options::in_quotes(redact("", text)); }

void require_range(const char* flag, int value, int low, int high) {
  if (value >= low && value <= high) return;
  throw UsageError(fmt::format("{} cannot be {}", flag, value),
                   fmt::format("give a number from {} to {}", low, high));
}

void check_resources(Job& job) {
  require_range("--num-nodes", job.num_nodes, 1, 100'000);
  require_range("--min-nodes", job.min_nodes.value_or(1), 1, job.num_nodes);
  if (job.min_nodes && (job.on != "slurm" || !job.slurm.script_template.empty())) {
    throw UsageError("--min-nodes needs a Slurm job whose script lockstep writes",
                     "leave it out, or give it to the program and start that with srun --no-kill");
  }
  require_range("--tasks-per-node", job.tasks_per_node.value_or(1), 1, 4096);
  require_range("--gpus-per-node", job.gpus_per_node, 0, 4096);
  require_range("--cpus-per-task", job.cpus_per_task.value_or(1), 1, 65'536);
  if (!job.gpu_type.empty() && job.gpus_per_node == 0) {
    throw UsageError("--gpu-type is given, but no number of GPUs", "add --gpus-per-node");
  }
  if (job.time && job.time->count() < 0) {
    throw UsageError("the time limit is negative", "give a duration, or 0 for no limit");
  }
  if (!job.memory.empty()) job.memory = read_memory(job.memory);
}

void check_command(const Job& job, const Path& work_dir) {
  if (job.command.empty() || job.command.front().empty()) {
    throw UsageError("there is no program to run",
                     "name it last, as in: lockstep submit --on slurm -- ./train --seed 1");
  }
  const std::string& program = job.command.front();
  std::error_code ignored;
  if (program.starts_with('-') || (program.find_first_of(" \n") != std::string::npos &&
                                   !std::filesystem::exists(work_dir / program, ignored))) {
    throw UsageError(quoted_safely(program) + " is not the name of a program",
                     "give the program and each argument as words of their own, or as a list in a "
                     "config file; for a line of shell, run bash -c 'LINE'");
  }
  for (const auto* texts : {&job.command, &job.env, &job.setup}) {
    for (const std::string& text : *texts) {
      if (text.find('\0') == std::string::npos) continue;
      throw UsageError(
          quoted_safely(text) + " holds a NUL character, which no program can be given",
          "remove it");
    }
  }
}

bool is_identifier(const std::string& name) {
  const auto allowed = [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '_');
  };
  return !name.empty() && std::ranges::all_of(name, allowed) && std::isdigit(name[0]) == 0;
}

/// Checks NAME=VALUE items, and keeps the last of each name, so that a flag beats a config file.
void check_named(const char* flag, std::vector<std::string>& items, const char* form,
                 bool needs_value) {
  std::vector<std::string> kept;
  std::set<std::string> names;
  std::ranges::reverse(items);
  for (const std::string& item : items) {
    const std::string name = split_assignment(item).first;
    if (!is_identifier(name) || (needs_value && name == item)) {
      throw UsageError(fmt::format("{} {} is not {}", flag, quoted_safely(item), form),
                       "write it so, with letters, digits and underscores in the name");
    }
    if (names.insert(name).second) kept.push_back(item);
  }
  items.assign(kept.rbegin(), kept.rend());
}

Path new_directory(const std::string& name) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> when{};
  (void)std::strftime(when.data(), when.size(), "%Y%m%d-%H%M%S", ::localtime_r(&now, &local));
  return Path("jobs") / fmt::format("{}-{}-{}", plain_name(name), when.data(), random_hex(2));
}

}  // namespace

std::optional<int> Plan::min_nodes() const {
  if (job.min_nodes || array) return job.min_nodes;
  const auto given = number_given_to_program(job, "min-nodes").value_or(0);
  return given >= 1 && given <= job.num_nodes ? std::optional(static_cast<int>(given))
                                              : std::nullopt;
}

std::optional<std::int64_t> number_given_to_program(const Job& job, std::string_view name) {
  const std::vector<std::string>& words = job.command;
  for (std::size_t at = 1; at < words.size(); ++at) {
    const auto [flag, attached] = split_assignment(words[at]);
    if (!flag.starts_with("--") || options::canonical_name(flag) != name) continue;
    return parse_int(attached.empty() && at + 1 < words.size() ? words[at + 1] : attached);
  }
  return std::nullopt;
}

int Plan::tasks_per_node() const {
  return job.tasks_per_node.value_or(std::max(1, job.gpus_per_node));
}

Plan make_plan(Job job, std::optional<JobArray> array, Path work_dir, Environment env) {
  check_command(job, work_dir);
  check_resources(job);
  job.outputs.insert(job.outputs.begin(), kRunsOutput);
  check_named("--env", job.env, "NAME=VALUE", true);
  check_named("--input", job.inputs, "NAME=PATH", true);
  check_named("--output", job.outputs, "NAME or NAME=URI", false);
  for (const std::string& input : job.inputs) {
    if (!split_assignment(input).second.empty()) continue;
    throw UsageError(fmt::format("--input {} has no path", input), "write NAME=PATH");
  }
  if (array && (job.on != "slurm" || array->indices.empty() || array->helper.empty())) {
    throw UsageError("a job array needs Slurm, an element and a helper", "submit single jobs");
  }

  if (job.job_name.empty()) job.job_name = default_job_name(job.command);
  // Other users see these names.
  job.job_name = redact("", job.job_name);
  job.azureml.experiment = redact("", job.azureml.experiment);
  require_one_line("--job-name", job.job_name);
  if (job.job_dir.empty()) job.job_dir = new_directory(job.job_name);
  job.job_dir = std::filesystem::weakly_canonical(work_dir / job.job_dir / ".");
  if (!job.job_dir.has_filename()) job.job_dir = job.job_dir.parent_path();
  return {std::move(job), std::move(array), std::move(work_dir), std::move(env)};
}

std::vector<std::string> Plan::given_words() const {
  std::vector<std::string> words = job.command;
  for (const auto* items : {&job.env, &job.setup, &job.inputs, &job.outputs, &job.slurm.sbatch}) {
    words.insert(words.end(), items->begin(), items->end());
  }
  return words;
}

Plan with_token(Plan plan) {
  const std::string assignment = std::string(kJobTokenVariable) + "=";
  std::vector<std::string>& items = plan.job.env;
  std::erase(items, assignment);
  const auto sets_token = [&](const std::string& item) { return item.starts_with(assignment); };
  if (std::ranges::any_of(items, sets_token)) return plan;
  const std::string own = variable(plan.env, kJobTokenVariable);
  items.push_back(assignment + (own.empty() ? make_job_token() : own));
  return plan;
}

Plan with_secrets_masked(Plan plan) {
  Job& job = plan.job;
  job.command = redact_command_line(std::move(job.command));
  for (auto* items : {&job.env, &job.inputs, &job.outputs}) {
    for (std::string& item : *items) {
      const auto [name, value] = split_assignment(item);
      if (!value.empty()) item = name + "=" + redact(items == &job.env ? name : "", value);
    }
  }
  for (auto* items : {&job.setup, &job.slurm.sbatch}) {
    for (std::string& item : *items) item = redact("", item);
  }
  job.azureml.image = redact("", job.azureml.image);
  return plan;
}

std::optional<Path> script_of(const std::vector<std::string>& command) {
  const std::string program = Path(command[0]).filename();
  if (!program.starts_with("python") && program != "bash" && program != "sh") return std::nullopt;
  // These options of Python's and the shell's take no value.
  const auto script = std::find_if(command.begin() + 1, command.end(), [](const std::string& word) {
    return word != "-u" && word != "-O" && word != "-e" && word != "-x";
  });
  if (script == command.end() || script->starts_with('-')) return std::nullopt;
  return *script;
}

std::string default_job_name(const std::vector<std::string>& command) {
  const bool has_script = script_of(command) && !command[1].starts_with('-');
  return plain_name(has_script ? Path(command[1]).stem() : Path(command[0]).filename());
}

std::pair<std::string, std::string> split_assignment(const std::string& text) {
  const auto equals = text.find('=');
  if (equals == std::string::npos) return {text, ""};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void require_one_line(const std::string& flag, const std::string& value) {
  if (std::ranges::none_of(value, [](unsigned char c) { return c < ' ' || c == 127; })) return;
  throw UsageError(
      fmt::format("{} {} holds a line break or a control character", flag, quoted_safely(value)),
      "write it on one line");
}

}  // namespace lockstep::jobs
