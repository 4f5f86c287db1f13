#include "jobs/slurm/slurm_script.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "jobs/quantities.h"
#include "jobs/record.h"
#include "jobs/script.h"
#include "jobs/shell.h"
#include "options/values.h"

namespace lockstep::jobs {
namespace {

using namespace std::chrono_literals;

/// One #SBATCH line; none for an empty value. sbatch has quoting rules of its own.
std::string directive(const std::string& option, const std::string& value) {
  if (value.empty()) return "";
  require_one_line("the value of #SBATCH --" + option, value);
  if (value.find_first_of(" \"'#\\") == std::string::npos) {
    return fmt::format("#SBATCH --{}={}\n", option, value);
  }
  std::string escaped;
  for (const char c : value) escaped += (c == '"' || c == '\\' ? "\\" : "") + std::string(1, c);
  return fmt::format("#SBATCH --{}=\"{}\"\n", option, escaped);
}

/// Options that srun, `status` or `logs` must know of too.
void refuse_if_owned(const std::string& line) {
  struct Owned {
    std::string_view option;
    std::string_view letter;
    const char* remedy;
  };
  static constexpr auto kOwned = std::to_array<Owned>({
      {"--nodes", "-N", "use --num-nodes"},
      {"--ntasks", "-n", "use --num-nodes and --tasks-per-node"},
      {"--ntasks-per-node", "", "use --tasks-per-node"},
      {"--cpus-per-task", "-c", "use --cpus-per-task"},
      {"--time", "-t", "use --time"},
      {"--output", "-o", "use --job-dir, in which the output is job.log"},
      {"--array", "-a", "use `lockstep sweep`"},
      {"--wait", "-W", "use `lockstep wait`"},
  });
  const std::string option = line.substr(0, line.find_first_of("= "));
  for (const Owned& owned : kOwned) {
    if (option != owned.option && (owned.letter.empty() || !line.starts_with(owned.letter)))
      continue;
    throw UsageError(fmt::format("--sbatch {} sets what lockstep must know of", line),
                     owned.remedy);
  }
}

/// From "--qos=high", "qos=high" or "#SBATCH --qos=high".
std::string further_directive(const std::string& item) {
  std::string line(trim(item));
  require_one_line("--sbatch", line);
  if (line.starts_with("#SBATCH")) line = std::string(trim(line.substr(7)));
  if (line.empty()) throw UsageError("--sbatch is empty", "give an option, such as --qos=high");
  if (!line.starts_with('-')) line.insert(0, "--");
  refuse_if_owned(line);
  return "#SBATCH " + line + "\n";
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

/// With `only_given`, counts that the job leaves at their defaults are not stated.
std::string directives(const Plan& plan, bool only_given) {
  const Job& job = plan.job;
  std::string text;
  if (plan.array) {
    const auto& at_once = plan.array->at_once;
    text += directive("array", spell_indices(plan.array->indices) +
                                   (at_once ? fmt::format("%{}", *at_once) : ""));
  }
  if (!only_given || job.num_nodes > 1) text += directive("nodes", std::to_string(job.num_nodes));
  if (!only_given || job.tasks_per_node || job.gpus_per_node > 0) {
    text += directive("ntasks-per-node", std::to_string(plan.tasks_per_node()));
  }
  if (job.gpus_per_node > 0) {
    const std::string type = job.gpu_type.empty() ? "" : job.gpu_type + ":";
    text += directive("gres", fmt::format("gpu:{}{}", type, job.gpus_per_node));
  }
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

std::string further_directives(const Job& job) {
  std::string text;
  for (const std::string& item : job.slurm.sbatch) text += further_directive(item);
  return text;
}

std::string exit_traps(const Plan& plan) {
  const Path file = plan.job.job_dir / kStateDirectory / kExitStatusFile;
  return fmt::format(
      "# Slurm soon forgets a job that has ended, so leave its result for `lockstep wait`.\n"
      "lockstep_result={}{}\n"
      "trap 'echo $? >\"$lockstep_result\"' EXIT\n"
      "trap 'exit 143' TERM\n",
      shell_word(file.string()), plan.array ? ".$SLURM_ARRAY_TASK_ID" : "");
}

std::string slurm_setup(const Plan& plan) {
  std::string text;
  const auto limits_export = [](const std::string& item) {
    return item.find("export") != std::string::npos;
  };
  // Or srun would drop what this script sets, as sbatch dropped the submitter's variables.
  if (plan.env.contains("SBATCH_EXPORT") ||
      std::ranges::any_of(plan.job.slurm.sbatch, limits_export)) {
    text += "export SLURM_EXPORT_ENV=ALL\n";
  }
  for (const std::string& item : plan.job.slurm.modules) {
    std::vector<std::string> words = split(item, ' ');
    std::erase(words, "");
    if (!words.empty()) text += "module load " + shell_line(words) + "\n";
  }
  return text + setup_text(plan);
}

std::string helper_text(const JobArray& array) {
  return shell_line(array.helper) + " \"$SLURM_ARRAY_TASK_ID\" \\\n    ";
}

std::string srun_text(const Plan& plan) {
  const Job& job = plan.job;
  std::string text = fmt::format("srun --nodes={} --ntasks={} --ntasks-per-node={}", job.num_nodes,
                                 plan.tasks(), plan.tasks_per_node());
  // Some releases of Slurm do not pass this on from sbatch.
  if (job.cpus_per_task) text += fmt::format(" --cpus-per-task={}", *job.cpus_per_task);
  const std::string command = command_text(plan);
  const bool splits = std::ranges::count(job.command, ":") > 0;  // Into a heterogeneous step.
  return text + " --kill-on-bad-exit=1 \\\n    " +
         (splits ? hidden_from_launcher(command) : command);
}

struct OwnScript {
  std::string first_line = "#!/bin/bash\n";
  std::string header;  ///< Up to the first command, which is as far as sbatch reads.
  std::string body;
};

OwnScript take_apart(const std::string& text, const Path& file) {
  OwnScript script;
  bool first = true;
  for (const std::string& line : split(text.substr(0, text.find_last_not_of('\n') + 1), '\n')) {
    const bool is_command = !trim(line).empty() && !trim(line).starts_with('#');
    if (std::exchange(first, false) && line.starts_with("#!")) {
      script.first_line = line + "\n";
    } else {
      (is_command || !script.body.empty() ? script.body : script.header) += line + "\n";
    }
  }
  const auto has = [](const std::string& part, const char* word) {
    return part.find(word) != std::string::npos;
  };
  if (!has(script.first_line, "bash") && !has(script.first_line, "/sh")) {
    throw UsageError(file.string() + " is not a script for bash or sh",
                     "start it with #!/bin/bash");
  }
  if (!has(script.body, "$@") && !has(script.body, "${@")) {
    throw UsageError(file.string() + " never runs the program, which it is given as \"$@\"",
                     "end it with a line such as: srun \"$@\"");
  }
  return script;
}

/// Of two lines for one option sbatch takes the later, so defaults go before the user's header.
std::string around_own_script(const Plan& plan, const OwnScript& own) {
  const Job& job = plan.job;
  const std::string name = directive("job-name", job.job_name);
  const bool named = job.job_name != default_job_name(job.command);
  const bool chose_requeue = !job.slurm.requeue || job.slurm.signal_before;
  std::string text =
      own.first_line + (named ? "" : name) + (chose_requeue ? "" : requeue_directives(job)) +
      own.header + (named ? name : "") + directives(plan, true) +
      (chose_requeue ? requeue_directives(job) : "") + further_directives(job) + "\n";
  const std::string start = "set -e\n" + exit_traps(plan) + slurm_setup(plan);
  if (!plan.array) {
    return text + start + "set +e\nset -- " + command_text(plan) + "\n\n" + own.body;
  }
  // The helper runs this script again, with the element's command as its arguments.
  return text + "if [ $# -eq 0 ]; then\n" + start + helper_text(*plan.array) + "\"$0\" " +
         command_text(plan) + "\nexit\nfi\n\n" + own.body;
}

}  // namespace

std::chrono::seconds signal_lead(const Job& job) {
  if (job.slurm.signal_before) return *job.slurm.signal_before;
  if (job.time.value_or(0s) == 0s) return 120s;
  return std::clamp<std::chrono::seconds>(*job.time / 10, 20s, 300s);
}

std::string slurm_script(const Plan& plan, const std::optional<std::string>& own_script) {
  const Job& job = plan.job;
  if (own_script) {
    return around_own_script(plan, take_apart(*own_script, job.slurm.script_template));
  }
  return "#!/bin/bash\n" + directive("job-name", job.job_name) + directives(plan, false) +
         requeue_directives(job) + further_directives(job) + "set -e\n\n" + exit_traps(plan) +
         "\n" + slurm_setup(plan) + "\n" + (plan.array ? helper_text(*plan.array) : "") +
         srun_text(plan) + "\n";
}

}  // namespace lockstep::jobs
