#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "base/console.h"
#include "base/text.h"
#include "jobs/backend.h"
#include "jobs/local/local_runner.h"
#include "jobs/local/local_slots.h"
#include "jobs/script.h"
#include "jobs/shell.h"

namespace lockstep::jobs {
namespace {

using namespace std::chrono_literals;
using State = JobStatus::State;

struct Needs {
  int cpus = 1;
  int gpus = 0;
};

/// All of a job's nodes are this machine. Tasks that ask for no CPUs may share them.
Needs needs_of(const Plan& plan, const Devices& granted) {
  const Job& job = plan.job;
  const std::int64_t cpus = std::int64_t{plan.tasks()} * job.cpus_per_task.value_or(1);
  const int gpus = job.num_nodes * job.gpus_per_node;
  if (job.cpus_per_task && cpus > std::ssize(granted.cpus)) {
    throw UsageError(fmt::format("the job asks for {}, but this machine grants {}",
                                 count_of(cpus, "CPU"), granted.cpus.size()),
                     "lower --cpus-per-task or the number of tasks, or submit --on slurm");
  }
  if (gpus > std::ssize(granted.gpus)) {
    throw UsageError(fmt::format("the job asks for {}, but this machine has {}",
                                 count_of(gpus, "GPU"), granted.gpus.size()),
                     "lower --gpus-per-node, or submit --on slurm or --on azureml");
  }
  return {static_cast<int>(std::min<std::int64_t>(cpus, std::ssize(granted.cpus))), gpus};
}

std::string render(const Plan& plan) {
  const Job& job = plan.job;
  std::string text = "#!/bin/bash\nset -e\n\ncd " + shell_word(plan.work_dir.string()) + "\n";
  if (job.cpus_per_task) text += fmt::format("export OMP_NUM_THREADS={}\n", *job.cpus_per_task);
  text += setup_text(plan) + "\nexec ";
  const std::string command = command_text(plan);
  if (plan.tasks() == 1) return text + command + "\n";
  const bool has_macro = std::ranges::any_of(job.command, [](const std::string& word) {
    return word.find("${local_rank}") != std::string::npos;
  });
  return text + fmt::format("{} run --standalone --no-python --nproc-per-node {} \\\n    {}\n",
                            shell_word(lockstep_program(plan.env).string()), plan.tasks(),
                            has_macro ? hidden_from_launcher(command) : command);
}

void check(const Plan& plan) {
  const Job& job = plan.job;
  (void)needs_of(plan, granted_devices(plan.env));
  const std::string& program = job.command.front();
  const bool set_up_may_provide_it =
      !job.conda_env.empty() || !job.setup.empty() || program.find("${{") != std::string::npos ||
      std::ranges::any_of(job.env,
                          [](const std::string& item) { return item.starts_with("PATH="); });
  if (!set_up_may_provide_it && !find_program(program, plan.env)) {
    throw UsageError(
        fmt::format("there is no program {} in PATH, or it is not executable", program),
        "write ./NAME for one in this directory, and name a script's interpreter first");
  }
  if (job.num_nodes > 1) {
    console::warn(fmt::format("a local job has one node, so all {} tasks run here", plan.tasks()));
  }
}

void send(const Plan& plan, const Path& file, JobRecord& record) {
  // Locked here and handed on, so that the job is never seen without it.
  const UniqueFd lock = open_file(record.state(kRunnerLockFile), O_RDWR | O_CREAT);
  ::flock(lock.get(), LOCK_EX);
  const Needs needs = needs_of(plan, granted_devices(plan.env));
  const RunnerSpec spec{.script = file,
                        .cpus = needs.cpus,
                        .bind = plan.job.cpus_per_task.has_value(),
                        .gpus = needs.gpus,
                        .seconds = static_cast<int>(plan.job.time.value_or(0s).count()),
                        .lock_fd = lock.get()};
  // The shell leaves at once, so that the runner is nobody's child.
  std::vector<std::string> words{"sh",
                                 "-c",
                                 R"("$@" </dev/null >/dev/null 2>&1 & echo $!)",
                                 "sh",
                                 lockstep_program(plan.env),
                                 "submit",
                                 kRunnerFlag};
  for (const std::string& word : spec.arguments()) words.push_back(word);
  const Command detach{"/bin/sh", words, plan.env};
  const ToolResult result = run_tool(detach, 5min, {.inherited_fd = lock.get()});
  require_success(detach, result, "free some memory, or raise the limit on processes");
  record.id = trim(result.out);
  record.scope = {host_name()};
}

bool runner_lives(const JobRecord& record) {
  const Path file = record.state(kRunnerLockFile);
  const UniqueFd lock(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!lock) return false;
  const bool was_free = ::flock(lock.get(), LOCK_SH | LOCK_NB) == 0;
  if (!was_free && errno == EWOULDBLOCK) return true;
  // A shared file system may keep each host's locks apart, or have none.
  if (record.scope != std::vector{host_name()}) {
    return std::filesystem::file_time_type::clock::now() - last_write_time(file) <
           kHeartbeatTimeout;
  }
  const auto pid = static_cast<pid_t>(parse_int(record.id).value_or(0));
  return !was_free && pid > 0 && ::kill(pid, 0) == 0;
}

JobStatus status(const JobRecord& record, const Environment& /*env*/) {
  if (!runner_lives(record)) {
    return read_result(record).value_or(
        JobStatus{State::kFailed, 1, "it was killed, or the machine was restarted"});
  }
  if (is_there(record.state(kStartedFile))) return {.state = State::kRunning};
  return {.state = State::kPending, .detail = "waiting for CPUs or GPUs"};
}

}  // namespace

int local_capacity(const Job& job, const Environment& env) {
  Job sized = job;
  sized.command = {"true"};
  const Plan plan = make_plan(sized, {}, std::filesystem::current_path(), env);
  const Devices granted = granted_devices(plan.env);
  const Needs needs = needs_of(plan, granted);
  const auto by_cpus = static_cast<int>(granted.cpus.size()) / needs.cpus;
  if (needs.gpus == 0) return by_cpus;
  return std::min(by_cpus, static_cast<int>(granted.gpus.size()) / needs.gpus);
}

const Backend kLocalBackend{
    .name = "local",
    .file_name = "job.sh",
    .poll_interval = 200ms,
    .render = render,
    .check = check,
    .send = send,
    .status = status,
    // The runner watches for the file that cancel_job leaves.
    .cancel = [](const JobRecord& /*record*/, const Environment& /*env*/) {}};

}  // namespace lockstep::jobs
