#include "jobs/slurm/directives.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/secrets.h"
#include "base/text.h"
#include "jobs/plan/inherited.h"
#include "jobs/plan/quantities.h"
#include "jobs/slurm/sbatch_options.h"

namespace lockstep::jobs {
namespace {

using namespace std::chrono_literals;
using SbatchOptions = std::vector<SbatchOption>;

bool has_option(const SbatchOptions& options, const std::string& name) {
  return std::ranges::find(options, name, &SbatchOption::name) != options.end();
}

/// Options that srun, `status` or `logs` must know of too.
void refuse_if_owned(const SbatchOption& option) {
  static const std::map<std::string, const char*> remedies = {
      {"nodes", "use --num-nodes"},
      {"ntasks", "use --num-nodes and --tasks-per-node"},
      {"ntasks-per-node", "use --tasks-per-node"},
      {"cpus-per-task", "use --cpus-per-task"},
      {"time", "use --time"},
      {"output", "use --job-dir, in which the output is job.log"},
      {"error", "use --job-dir, in which errors go to job.log too"},
      {"array", "use `lockstep sweep`"},
      {"wait", "use `lockstep wait`"},
      {"quiet", "leave it out: the job's id is read from sbatch's output"},
      {"test-only", "use --dry-run"}};
  const auto owned = remedies.find(option.name);
  if (owned == remedies.end()) return;
  throw UsageError(fmt::format("--sbatch {} sets what lockstep must know of", option.text),
                   owned->second);
}

/// From "--qos=high", "qos=high", "#SBATCH --qos=high" or "comment=it's mine".
std::string further_directive(const std::string& item) {
  std::string words(trim(item));
  require_one_line("--sbatch", words);
  if (words.starts_with("#SBATCH")) words = std::string(trim(words.substr(7)));
  if (words.empty()) throw UsageError("--sbatch is empty", "give an option, such as --qos=high");
  if (!words.starts_with('-')) words.insert(0, "--");
  const SbatchLine line = read_sbatch_line(words);
  std::ranges::for_each(line.options, refuse_if_owned);
  if (line.is_valid) return "#SBATCH " + words + "\n";
  const auto [name, value] = split_assignment(words);
  if (name.starts_with("--") && name.find(' ') == std::string::npos && !value.empty()) {
    return directive(name.substr(2), value);
  }
  throw UsageError(fmt::format("sbatch cannot read --sbatch {}", redact("", words)),
                   "write one option, as --NAME=VALUE");
}

std::string further_directives(const Job& job) {
  std::string text;
  for (const std::string& item : job.slurm.sbatch) text += further_directive(item);
  return text;
}

std::string log_pattern(const Plan& plan) {
  std::string directory;
  for (const char c : plan.job.job_dir.string()) {
    if (c == '\\') {
      throw UsageError("Slurm cannot write a log under " + plan.job.job_dir.string(),
                       "choose a --job-dir with no backslash in its path");
    }
    directory += c == '%' ? "%%" : std::string(1, c);
  }
  return plan.array ? job_log(directory, 0).replace_filename("%a.log") : job_log(directory);
}

std::string requeue_directives(const Job& job) {
  if (!job.slurm.requeue) return "#SBATCH --no-requeue\n";
  return fmt::format("#SBATCH --signal=USR1@{}\n#SBATCH --requeue\n", signal_lead(job).count());
}

std::string gpu_resource(const Job& job) {
  if (job.gpus_per_node == 0) return "";
  return fmt::format("gpu:{}{}", job.gpu_type.empty() ? "" : job.gpu_type + ":", job.gpus_per_node);
}

/// With `only_given`, counts that the job leaves at their defaults are not stated.
std::string flag_directives(const Plan& plan, bool only_given) {
  const Job& job = plan.job;
  std::string text;
  if (plan.array) {
    const auto& at_once = plan.array->at_once;
    text += directive("array", spell_indices(plan.array->indices) +
                                   (at_once ? fmt::format("%{}", *at_once) : ""));
  }
  const auto least = only_given ? std::nullopt : plan.min_nodes();
  if (least) {
    // Slurm requeues a job that loses its script's own node, and it must not then wait for all.
    text += directive("nodes", fmt::format("{}-{}", *least, job.num_nodes)) + "#SBATCH --no-kill\n";
  } else if (!only_given || job.num_nodes > 1) {
    text += directive("nodes", std::to_string(job.num_nodes));
  }
  // Asked for one task on each of a range of nodes, Slurm 22.05 gives the fewest.
  const bool is_implied = least && plan.tasks_per_node() == 1;
  if (!is_implied && (!only_given || job.tasks_per_node || job.gpus_per_node > 0)) {
    text += directive("ntasks-per-node", std::to_string(plan.tasks_per_node()));
  }
  text += directive("gres", gpu_resource(job));
  if (job.cpus_per_task) text += directive("cpus-per-task", std::to_string(*job.cpus_per_task));
  text += directive("mem", job.memory);
  if (job.time) text += directive("time", spell_time_limit(*job.time));
  text += directive("partition", job.slurm.partition) + directive("account", job.slurm.account);
  if (!job.slurm.email.empty()) {
    text += directive("mail-type", "END,FAIL") + directive("mail-user", job.slurm.email);
  }
  text += directive("output", log_pattern(plan)) + directive("open-mode", "append");
  return text;
}

/// What the job's flags ask for. Refuses two that cannot both hold.
SbatchOptions stated_options(const Plan& plan) {
  SbatchOptions options =
      read_sbatch_options(flag_directives(plan, true) + further_directives(plan.job));
  for (auto later = options.begin(); later != options.end(); ++later) {
    const auto rival = std::find_if(options.begin(), later, [&](const SbatchOption& earlier) {
      return exclude_each_other(earlier, *later);
    });
    if (rival == later) continue;
    throw UsageError(fmt::format("the job's flags ask Slurm for both {} and {}, and it takes only "
                                 "one of them",
                                 rival->text, later->text),
                     fmt::format("leave out --sbatch {}, or the flag for the other", later->text));
  }
  return options;
}

/// Whether a template's or a variable's option must go, for the job's own to have their effect.
bool hinders(const SbatchOption& option, const SbatchOptions& stated) {
  static const std::set<std::string> unwanted = {"error", "quiet", "wait"};
  return unwanted.contains(option.name) ||
         std::ranges::any_of(stated, [&](const SbatchOption& own) {
           return exclude_each_other(own, option) ||
                  (own.name != option.name && counts_gpus(own) && counts_gpus(option));
         });
}

/// sbatch keeps only the last --gres. This one asks for both the job's GPUs and the other
/// resources, such as scratch space, that `text` names.
std::string joint_gres_directive(const Job& job, const std::string& text) {
  if (job.gpus_per_node == 0) return "";
  std::vector<std::string> resources{gpu_resource(job)};
  for (const SbatchOption& option : read_sbatch_options(text)) {
    if (option.name != "gres") continue;
    resources.resize(1);
    for (const std::string& resource : split(option.value, ',')) {
      if (!counts_gpus({"gres", resource})) resources.push_back(resource);
    }
  }
  return resources.size() > 1 ? directive("gres", join(resources, ",")) : "";
}

/// A template's lines, without the options that would hinder the job's flags.
std::string fitted_lines(const Plan& plan, const std::string& own) {
  const SbatchOptions stated = stated_options(plan);
  const bool fixes_tasks =
      has_option(stated, "ntasks-per-node") &&
      (has_option(stated, "nodes") || has_option(read_sbatch_options(own), "nodes"));
  std::vector<std::string> lines = split(own, '\n');
  for (std::string& line : lines) {
    const SbatchOptions options = read_sbatch_options(line);
    if (!plan.array && has_option(options, "array")) {
      throw UsageError(plan.job.slurm.script_template.string() + " asks for a job array",
                       "remove its --array, and use `lockstep sweep` for many jobs");
    }
    std::vector<std::string> kept;
    for (const SbatchOption& option : options) {
      if (hinders(option, stated) || (fixes_tasks && option.name == "ntasks")) continue;
      kept.push_back(option.text);
    }
    if (kept.size() < options.size()) line = kept.empty() ? "" : "#SBATCH " + join(kept, " ");
  }
  return join(lines, "\n");
}

/// Where the lines for a heterogeneous job's second component start; else the end of `own`.
std::size_t end_of_first_component(const std::string& own) {
  std::size_t at = 0;
  for (const std::string& line : split(own, '\n')) {
    if (line.starts_with("#SBATCH") && to_lower(trim(line.substr(7))).starts_with("hetjob")) break;
    at += line.size() + 1;
  }
  return std::min(at, own.size());
}

}  // namespace

std::string sbatch_header(const Plan& plan) {
  const Job& job = plan.job;
  (void)stated_options(plan);
  const std::string further = further_directives(job);
  return directive("job-name", job.job_name) + flag_directives(plan, false) +
         requeue_directives(job) + further + joint_gres_directive(job, further);
}

// Of two lines for one option sbatch takes the later, so defaults go before the template's lines.
std::string sbatch_header(const Plan& plan, const std::string& own) {
  const Job& job = plan.job;
  const std::string name = directive("job-name", job.job_name);
  const bool named = job.job_name != default_job_name(job.command);
  const bool chose_requeue = !job.slurm.requeue || job.slurm.signal_before;
  const std::size_t end = end_of_first_component(own);
  const std::string first = fitted_lines(plan, own.substr(0, end));
  const std::string further = further_directives(job);
  return (named ? "" : name) + (chose_requeue ? "" : requeue_directives(job)) + first +
         (named ? name : "") + flag_directives(plan, true) +
         (chose_requeue ? requeue_directives(job) : "") + further +
         joint_gres_directive(job, first + further) + own.substr(end);
}

Environment sbatch_environment(const Plan& plan) {
  static const std::set<std::string> always_stated = {"array", "job-name", "no-requeue", "requeue",
                                                      "signal"};
  const SbatchOptions stated = stated_options(plan);
  Environment env = without_outer_job(plan.env);
  // sbatch prefers its variables to a script's lines.
  std::erase_if(env, [&](const auto& entry) {
    const auto option = option_of_variable(entry.first, entry.second);
    return option && (always_stated.contains(option->name) || has_option(stated, option->name) ||
                      hinders(*option, stated));
  });
  if (plan.env.contains("SLURM_JOB_ID")) env.erase("CUDA_VISIBLE_DEVICES");
  return env;
}

std::chrono::seconds signal_lead(const Job& job) {
  if (job.slurm.signal_before) return *job.slurm.signal_before;
  if (job.time.value_or(0s) == 0s) return 120s;
  return std::clamp<std::chrono::seconds>(*job.time / 10, 20s, 300s);
}

}  // namespace lockstep::jobs
