#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/job.h>

#include <thread>

#include "base/console.h"
#include "base/secrets.h"
#include "base/text.h"
#include "jobs/array.h"
#include "jobs/backend.h"
#include "jobs/local/local_runner.h"
#include "jobs/shell.h"
#include "options/values.h"
#include "run/files/run_lock.h"

namespace lockstep {
namespace jobs {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// A scheduler that has answered before may be restarting; one that never has is reported at once.
constexpr std::chrono::minutes kLongestOutage{10};

Plan plan_here(Job job, std::optional<JobArray> array = {}) {
  Environment env = current_environment();
  // So that `build/bin/lockstep submit -- lockstep train` needs nothing in PATH.
  if (job.on != kAzureMlBackend.name && !job.command.empty() && job.command[0] == "lockstep" &&
      !find_program("lockstep", env)) {
    job.command[0] = lockstep_program(env);
  }
  return make_plan(std::move(job), std::move(array), fs::current_path(), std::move(env));
}

/// Makes way for a new submission. Logs and outputs stay, so that a run may resume.
void clear_directory(const Path& directory, const Backend& backend) {
  if (is_job_directory(directory)) {
    if (const JobStatus status = job_status(directory); !status.ended()) {
      throw UsageError(
          fmt::format("the job in {} is still {}", directory.string(), state_name(status.state)),
          "`lockstep wait` for it or `lockstep cancel` it, or give this one another --job-dir");
    }
  }
  const Path file = directory / backend.file_name;
  const Path earlier = is_job_directory(directory)
                           ? directory / find_backend(read_record(directory).on).file_name
                           : Path();
  if (file != earlier && is_there(file)) {
    throw UsageError(fmt::format("{} has a {} that lockstep did not write", directory.string(),
                                 backend.file_name),
                     "give the job another --job-dir");
  }
  if (earlier.empty()) return;
  fs::remove(earlier);
  fs::remove_all(directory / kStateDirectory);
  fs::remove(directory / kResultFile);
}

/// Or the program would find out, after its hours in the queue.
void warn_of_other_node_count(const Job& job) {
  if (job.on == kLocalBackend.name || !job.slurm.script_template.empty()) return;
  const auto nodes = number_given_to_program(job, "num-nodes");
  if (!nodes || *nodes == job.num_nodes) return;
  console::warn(fmt::format(
      "the program is given --num-nodes {0}, but the job asks for {1}; put --num-nodes {0} "
      "before the --",
      *nodes, count_of(job.num_nodes, "node")));
}

std::string render_masked(const Plan& plan) {
  const std::string text = find_backend(plan.job.on).render(with_secrets_masked(plan));
  const bool has_template =
      plan.job.on == kSlurmBackend.name && !plan.job.slurm.script_template.empty();
  return has_template ? redact("", text) : text;
}

/// Slurm and the local runner append to a log that is there, and leave its mode alone.
void make_private_log(const Plan& plan) {
  if (!plan.array) {
    (void)open_file(job_log(plan.job.job_dir), O_WRONLY | O_CREAT);
    return make_private(job_log(plan.job.job_dir));
  }
  const Path directory = job_log(plan.job.job_dir, 0).parent_path();
  make_directories(directory);
  make_private(directory);
}

Path submit_plan(Plan asked) {
  const bool has_secrets = with_secrets_masked(asked).given_words() != asked.given_words();
  const Plan plan = with_token(std::move(asked));
  const Job& job = plan.job;
  const Backend& backend = find_backend(job.on);
  const std::string text = backend.render(plan);
  backend.check(plan);
  warn_of_other_node_count(job);

  // In a directory of its own, since the job's may also be a run's.
  const RunLock one_submitter(job.job_dir / kSubmitDirectory);
  clear_directory(job.job_dir, backend);
  make_directories(job.job_dir / kStateDirectory);
  JobRecord record{.directory = job.job_dir,
                   .on = job.on,
                   .name = job.job_name,
                   .command = shell_line(redact_command_line(job.command)),
                   .elements = plan.array ? std::ssize(plan.array->indices) : 0,
                   .has_secrets = has_secrets};
  for (const std::string& item : job.outputs)
    record.outputs.push_back(split_assignment(item).first);
  write_record(record);
  const Path file = job.job_dir / backend.file_name;
  replace_file(file, text, Access::kOwner);
  if (backend.fetch == nullptr) {
    for (const std::string& name : record.outputs) make_directories(job.job_dir / "outputs" / name);
    if (has_secrets) make_private_log(plan);
  }
  backend.send(plan, file, record);
  write_record(record);
  return job.job_dir;
}

JobStatus wait_until_ended(const Path& job_dir, std::chrono::milliseconds poll_interval) {
  JobStatus status = job_status(job_dir);
  auto answered = Clock::now();
  bool warned = false;
  for (std::chrono::milliseconds pause{50}; !status.ended();
       pause = std::min(poll_interval, pause * 5 / 4)) {
    std::this_thread::sleep_for(pause);
    try {
      status = job_status(job_dir);
      answered = Clock::now();
      warned = false;
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      if (Clock::now() - answered > kLongestOutage) throw;
      if (!std::exchange(warned, true))
        console::warn(fmt::format("still waiting: {}", error.what()));
    }
  }
  return status;
}

}  // namespace

std::string render_array(const Job& job, const JobArray& array) {
  return render_masked(plan_here(job, array));
}

Path submit_array(const Job& job, const JobArray& array) {
  return submit_plan(plan_here(job, array));
}

Path job_log(const Path& job_dir, std::optional<std::int64_t> index) {
  return index ? job_dir / "logs" / fmt::format("{}.log", *index) : job_dir / "job.log";
}

void make_private(const Path& path) {
  std::error_code no_modes;
  fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                  no_modes);
}

bool is_job_directory(const Path& directory) { return is_there(directory / kRecordFile); }

}  // namespace jobs

std::string render_job(const Job& job) { return jobs::render_masked(jobs::plan_here(job)); }

Path submit(const Job& job) { return jobs::submit_plan(jobs::plan_here(job)); }

JobStatus job_status(const Path& job_dir) {
  const jobs::JobRecord record = jobs::read_record(job_dir);
  if (auto result = jobs::read_result(record)) return *result;
  if (record.id.empty()) {
    return {.state = JobStatus::State::kFailed, .exit_status = 1, .detail = "it was not submitted"};
  }
  JobStatus status = jobs::find_backend(record.on).status(record, current_environment());
  // Someone else's job may be looked at too.
  if (status.ended() && !status.may_go_on && ::access(job_dir.c_str(), W_OK) == 0)
    jobs::write_result(record, status);
  return status;
}

JobStatus wait_for_job(const Path& job_dir) {
  const jobs::JobRecord record = jobs::read_record(job_dir);
  const jobs::Backend& backend = jobs::find_backend(record.on);
  JobStatus status = jobs::wait_until_ended(job_dir, backend.poll_interval);
  if (backend.fetch == nullptr || record.id.empty()) return status;
  try {
    backend.fetch(record, current_environment());
  } catch (const Error& error) {
    if (status.state == JobStatus::State::kFinished) throw;
    console::warn(error.what());  // A job that failed early has nothing to fetch.
  }
  return status;
}

void cancel_job(const Path& job_dir) {
  if (const JobStatus status = job_status(job_dir); status.ended() && !status.may_go_on) return;
  const jobs::JobRecord record = jobs::read_record(job_dir);
  jobs::find_backend(record.on).cancel(record, current_environment());
  // Not replace_file, which is for one writer: a sweep and its user may cancel at the same time.
  (void)open_file(record.state(jobs::kCancelledFile), O_WRONLY | O_CREAT);
}

}  // namespace lockstep
