#include "jobs/plan/job_flags.h"

#include <lockstep/error.h>

#include <cmath>

#include "jobs/plan/quantities.h"
#include "options/flag.h"
#include "options/list_flag.h"

namespace lockstep::jobs {
namespace {

using options::add_list_flag;
using options::Flag;
using OptionalSeconds = std::optional<std::chrono::seconds>;

Flag& add_seconds(Flags& flags, const std::string& name, OptionalSeconds& variable,
                  std::string help) {
  std::optional<double> unset;
  flags.add(name, unset, std::move(help)).at_least(0);
  Flag& flag = options::FlagSet::of(flags).flags.back();
  flag.kind = Flag::Kind::kDuration;
  flag.get = [&variable] {
    return variable ? Flag::Value(static_cast<double>(variable->count())) : Flag::Value();
  };
  flag.set = [&variable](const Flag::Value& value) {
    const auto* const seconds = std::get_if<double>(&value);
    variable = seconds != nullptr ? OptionalSeconds(std::llround(*seconds)) : std::nullopt;
  };
  return flag;
}

void add_common(Flags& flags, Job& job) {
  flags.add("on", job.on, "Where to run").choices({"local", "slurm", "azureml"});
  flags.add("job-name", job.job_name, "Unset: the program's name");
  flags.add("num-nodes", job.num_nodes, "Nodes");
  flags.add("min-nodes", job.min_nodes, "On Slurm: go on without lost nodes, down to so many");
  flags.add("tasks-per-node", job.tasks_per_node,
            "Times the program is started on each node. Unset: once for each GPU, or else once");
  flags.add("gpus-per-node", job.gpus_per_node, "GPUs on each node");
  flags.add("gpu-type", job.gpu_type, "Slurm's name for the GPUs, such as a100");
  flags.add("cpus-per-task", job.cpus_per_task, "CPUs for each task");
  flags.add("memory", job.memory, "For each node, such as 16G");
  add_seconds(flags, "time", job.time,
              "The time limit: 30m, 4h, 2d, or as for sbatch, where a bare number is minutes")
      .spelled([](const std::string& text) {
        return text == "none" ? text : std::to_string(read_time_limit(text).count());
      });
  add_list_flag(flags, "env", job.env, "NAME=VALUE, such as NCCL_DEBUG=INFO. Repeatable");
  flags.add("conda-env", job.conda_env, "A conda environment to activate, by name or path");
  add_list_flag(flags, "setup", job.setup, "A shell command to run first. Repeatable");
  add_list_flag(flags, "input", job.inputs,
                "NAME=PATH, for ${{inputs.NAME}} in the program's arguments. Repeatable");
  add_list_flag(flags, "output", job.outputs,
                "NAME, for ${{outputs.NAME}}: a directory that is kept. Repeatable");
  add_list_flag(flags, "command", job.command,
                "For config files: the program and its arguments, unless they follow --");
}

void add_slurm(Flags& flags, SlurmOptions& slurm) {
  flags.add("partition", slurm.partition, "The partition");
  flags.add("account", slurm.account, "The account to charge");
  flags.add("email", slurm.email, "Whom to tell when the job ends or fails");
  add_list_flag(flags, "module", slurm.modules, "A module to load. Repeatable");
  add_list_flag(flags, "sbatch", slurm.sbatch,
                "A further #SBATCH line, such as --qos=high. Repeatable");
  flags.add("requeue", slurm.requeue, "Ask for SIGUSR1 before the time limit, and allow a requeue");
  add_seconds(flags, "signal-before", slurm.signal_before,
              "How long before the limit. Unset: a tenth of --time, from 20s to 5m")
      .at_most(65'535);
  flags.add("template", slurm.script_template, "Your own batch script, which runs \"$@\"");
}

void add_azureml(Flags& flags, AzureMlOptions& azure) {
  flags.add("workspace-config", azure.workspace_config,
            "The workspace's config.json. Unset: the nearest one, if any");
  flags.add("subscription", azure.subscription, "Overrides config.json");
  flags.add("resource-group", azure.resource_group, "Overrides config.json");
  flags.add("workspace", azure.workspace, "Overrides config.json");
  flags.add("compute", azure.compute, "The compute cluster. Unset: serverless");
  flags.add("instance-type", azure.instance_type,
            "The size of serverless nodes, such as Standard_NC24ads_A100_v4");
  flags.add("experiment", azure.experiment, "Unset: the job's name");
  flags.add("distribution", azure.distribution, "How the tasks are started")
      .choices({"pytorch", "mpi"});
  flags.add("environment", azure.environment, "A registered environment: NAME or NAME:VERSION");
  flags.add("image", azure.image, "Or a Docker image. Unset: Azure ML's Ubuntu with Open MPI");
  flags.add("conda-file", azure.conda_file, "A conda environment to build on the image");
  flags.add("code", azure.code, "A directory to upload and run in, such as a package");
}

}  // namespace

void add_job_flags(Flags& flags, Job& job) {
  options::FlagList& list = options::FlagSet::of(flags).flags;
  std::size_t grouped = list.size();
  const auto name_group = [&](const char* heading) {
    for (; grouped < list.size(); ++grouped) list[grouped].group = heading;
  };
  add_common(flags, job);
  name_group("The job");
  add_slurm(flags, job.slurm);
  name_group("Slurm");
  add_azureml(flags, job.azureml);
  name_group("Azure ML");
}

}  // namespace lockstep::jobs
