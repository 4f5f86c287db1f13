#include "jobs/slurm/slurm_script.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "jobs/record.h"
#include "jobs/script.h"
#include "jobs/shell.h"
#include "jobs/slurm/directives.h"
#include "jobs/slurm/sbatch_options.h"

namespace lockstep::jobs {
namespace {

std::string exit_traps(const Plan& plan) {
  const Path file = plan.job.job_dir / kStateDirectory / kExitStatusFile;
  return fmt::format(
      "# Slurm soon forgets a job that has ended, so leave its result for `lockstep wait`.\n"
      "lockstep_result={}{}\n"
      "trap 'echo $? >\"$lockstep_result\"' EXIT\n"
      "trap 'exit 143' TERM\n",
      shell_word(file.string()), plan.array ? ".$SLURM_ARRAY_TASK_ID" : "");
}

/// `header` holds the script's #SBATCH lines.
std::string slurm_setup(const Plan& plan, const std::string& header) {
  std::string text;
  const auto limits_export = [](const SbatchOption& option) {
    return option.name.starts_with("export");
  };
  // Or srun would drop what this script sets, as sbatch dropped the submitter's variables.
  if (plan.env.contains("SBATCH_EXPORT") ||
      std::ranges::any_of(read_sbatch_options(header), limits_export)) {
    text += "export SLURM_EXPORT_ENV=ALL\n";
  }
  // sbatch has chosen one of them, and `scontrol requeue` refuses a list.
  if (variable(plan.env, "SLURM_CLUSTERS").find(',') != std::string::npos ||
      variable(plan.env, "SLURM_CLUSTERS") == "all") {
    text += "unset SLURM_CLUSTERS\n";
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
  std::string flags = fmt::format("--ntasks-per-node={}", plan.tasks_per_node());
  // Some releases of Slurm do not pass this on from sbatch.
  if (job.cpus_per_task) flags += fmt::format(" --cpus-per-task={}", *job.cpus_per_task);
  std::string command = command_text(plan);
  const bool splits = std::ranges::count(job.command, ":") > 0;  // Into a heterogeneous step.
  if (splits) command = hidden_from_launcher(command);
  const auto least = plan.min_nodes();
  if (!least) {
    return fmt::format("srun --nodes={} --ntasks={} {} --kill-on-bad-exit=1 \\\n    {}",
                       job.num_nodes, plan.tasks(), flags, command);
  }
  if (plan.array)
    throw UsageError("a sweep's trials cannot go on without lost nodes", "leave --min-nodes out");
  return fmt::format(
      "# srun fails if it has lost a node, even where the others have finished the work.\n"
      "export LOCKSTEP_MIN_NODES={} LOCKSTEP_SCRIPT_HOST=$HOSTNAME LOCKSTEP_STATUS_FILE={}\n"
      "rm -f \"$LOCKSTEP_STATUS_FILE\"\n"
      "srun {} --no-kill --kill-on-bad-exit=0 --wait=0 \\\n    {} ||\n"
      "    {{ status=$?; exit \"$(cat \"$LOCKSTEP_STATUS_FILE\" 2>/dev/null || echo $status)\"; }}",
      *least, shell_word((job.job_dir / kStateDirectory / kRanksStatusFile).string()), flags,
      command);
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

/// In a subshell if its `exec` or its EXIT trap would keep the script from leaving its exit status;
/// but not if Slurm is to signal the script's own shell.
std::string guarded_body(const OwnScript& own) {
  const auto signals_shell = [](const SbatchOption& option) {
    const std::size_t colon = option.value.find(':');
    return option.name == "signal" && colon != std::string::npos && option.value.find('B') < colon;
  };
  const bool takes_over =
      own.body.find("exec ") != std::string::npos || own.body.find("EXIT") != std::string::npos;
  if (!takes_over || std::ranges::any_of(read_sbatch_options(own.header), signals_shell)) {
    return own.body;
  }
  return "(\n" + own.body + ")\n";
}

std::string around_own_script(const Plan& plan, OwnScript own) {
  own.header = sbatch_header(plan, own.header);
  const std::string text = own.first_line + own.header + "\n";
  std::string start = "set -e\n" + exit_traps(plan) + slurm_setup(plan, own.header);
  // `#!/bin/bash -x` would write the job's secrets into its log.
  if (own.first_line.find('x', own.first_line.find(" -")) != std::string::npos) {
    start = "set +x\n" + start + "set -x\n";
  }
  if (!plan.array) {
    return text + start + "set +e\nset -- " + command_text(plan) + "\n\n" + guarded_body(own);
  }
  // The helper runs this script again, with the element's command as its arguments.
  return text + "if [ $# -eq 0 ]; then\n" + start + helper_text(*plan.array) + "\"$0\" " +
         command_text(plan) + "\nexit\nfi\n\n" + own.body;
}

}  // namespace

std::string slurm_script(const Plan& plan, const std::optional<std::string>& own_script) {
  if (own_script) {
    return around_own_script(plan, take_apart(*own_script, plan.job.slurm.script_template));
  }
  const std::string header = sbatch_header(plan);
  return "#!/bin/bash\n" + header + "set -e\n\n" + exit_traps(plan) + "\n" +
         slurm_setup(plan, header) + "\n" + (plan.array ? helper_text(*plan.array) : "") +
         srun_text(plan) + "\n";
}

}  // namespace lockstep::jobs
