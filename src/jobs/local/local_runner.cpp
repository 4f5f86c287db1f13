#include "jobs/local/local_runner.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sched.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "base/text.h"
#include "cluster/supervisor/supervisor.h"
#include "jobs/backend.h"
#include "jobs/local/local_slots.h"
#include "jobs/plan/inherited.h"
#include "jobs/plan/quantities.h"
#include "run/files/lock_state.h"

namespace lockstep::jobs {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

RunnerSpec read_spec(const std::vector<std::string>& words) {
  const auto number = [&](std::size_t at) {
    if (words.size() == 6 && parse_int(words[at])) return static_cast<int>(*parse_int(words[at]));
    throw UsageError(fmt::format("{} is for lockstep's own use", kRunnerFlag), "leave it out");
  };
  const int cpus = number(1);
  return {words[0], cpus, number(2) != 0, number(3), number(4), number(5)};
}

/// A pipe or a lock that the submitter had open must not be held for as long as the job runs.
void close_inherited_files(int lock_fd) {
  ::fcntl(lock_fd, F_SETFD, FD_CLOEXEC);
  for (int fd = STDERR_FILENO + 1; fd < 1024; ++fd) {
    if (::fcntl(fd, F_GETFD) == 0) ::close(fd);
  }
}

/// A job whose submitter died before recording it could be neither seen nor cancelled, and would
/// be submitted again, so it must not start.
bool is_recorded(const JobRecord& own) {
  for (;; std::this_thread::sleep_for(10ms)) {
    const LockState submitter = look_at_lock(own.directory / kSubmitDirectory);
    if (read_record(own.directory).id == own.id) return true;
    if (!submitter.held) return !submitter.conclusive;
  }
}

void bind_to(const std::vector<std::string>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const std::string& cpu : cpus) CPU_SET(parse_int(cpu).value_or(0), &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

JobStatus run_script(const RunnerSpec& spec, const JobRecord& record, const Devices& devices,
                     const Environment& inherited) {
  Environment env = without_outer_job(inherited);
  // Jobs that this one submits share its devices, or they would wait for it for ever.
  env[kSlotsVariable] = record.state("slots");
  if (spec.gpus > 0) env["CUDA_VISIBLE_DEVICES"] = join(devices.gpus, ",");
  // Given the pipe, a lockstep program would tell its error to this process and not to the log.
  const char* const start = R"(unset LOCKSTEP_SUPERVISOR_PIPE; exec bash "$0" >>"$1" 2>&1)";
  const Command command =
      tool_command({"bash", "-c", start, spec.script, job_log(record.directory)}, std::move(env),
                   "install bash");
  const auto one_rank = [&](int /*attempt*/, SignalInbox& /*signals*/) {
    return std::vector<RankCommand>{{.command = command}};
  };
  std::string killed;  // The log cannot tell this, and the supervisor's own words go nowhere.
  const auto note_signal = [&](const std::string& cause) {
    if (const auto at = cause.rfind("was killed by "); at != std::string::npos) {
      killed = "it " + cause.substr(at);
    }
  };
  JobStatus status = ended_with(supervise(
      {.ranks = one_rank, .policy = {.stop_grace = 60s}, .on_unreported_failure = note_signal}));
  status.detail = killed;
  return status;
}

JobStatus run(const RunnerSpec& spec, const JobRecord& record, const Environment& env) {
  auto last_heartbeat = Clock::now();
  const auto heartbeat = [&] {
    if (Clock::now() - last_heartbeat < 5s) return;
    last_heartbeat = Clock::now();
    ::futimens(spec.lock_fd, nullptr);
  };
  const auto reservation = reserve(spec.cpus, spec.gpus, env, [&] {
    heartbeat();
    return record.cancelled();
  });
  if (!reservation) return cancelled_status();
  if (spec.bind) bind_to(reservation->devices.cpus);
  replace_file(record.state(kStartedFile), "");

  // Until the supervisor has its handlers, a SIGTERM must wait.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  const std::chrono::seconds limit(spec.seconds);
  std::atomic<bool> timed_out = false;
  const std::jthread watcher([&](const std::stop_token& ended) {
    const auto started = Clock::now();
    for (bool stopping = false; !ended.stop_requested(); std::this_thread::sleep_for(20ms)) {
      heartbeat();
      if (stopping) continue;
      timed_out = limit > 0s && Clock::now() - started > limit;
      stopping = timed_out || record.cancelled();
      if (stopping) ::kill(::getpid(), SIGTERM);
    }
  });
  JobStatus status = run_script(spec, record, reservation->devices, env);
  if (record.cancelled()) return cancelled_status();
  if (!timed_out) return status;
  return {JobStatus::State::kFailed, 128 + SIGTERM,
          "it reached its time limit of " + spell_time_limit(limit)};
}

}  // namespace

std::vector<std::string> RunnerSpec::arguments() const {
  std::vector<std::string> words{script};
  for (const int number : {cpus, bind ? 1 : 0, gpus, seconds, lock_fd}) {
    words.push_back(std::to_string(number));
  }
  return words;
}

int run_local_job(const std::vector<std::string>& arguments, const Environment& env) {
  const RunnerSpec spec = read_spec(arguments);
  close_inherited_files(spec.lock_fd);
  const JobRecord record{.directory = spec.script.parent_path(), .id = std::to_string(::getpid())};
  if (!is_recorded(record)) return 1;
  JobStatus status;
  try {
    status = run(spec, record, env);
  } catch (const std::exception& error) {
    status = {JobStatus::State::kFailed, 1, error.what()};
  }
  write_result(record, status);
  return status.exit_status;
}

}  // namespace lockstep::jobs
