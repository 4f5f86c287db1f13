#include <lockstep/error.h>
#include <lockstep/main.h>
#include <lockstep/trainer.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "base/console.h"
#include "engine/data/read_error.h"
#include "train/api/guarded_main.h"
#include "train/api/process_runtime.h"

namespace lockstep {
namespace {

/// Reports an error that the job's other processes find too, before they have met. Where a launcher
/// merges their output, only rank 0 speaks, or each node's first if the error may be the node's
/// own.
int refuse(const Error& error, bool may_differ_by_node) {
  bool speaks = true;
  try {
    const LaunchRequest request;
    const LaunchPlan plan = plan_launch(current_environment(), host_name(), request);
    const Topology& place = plan.topology;
    const bool merged = plan.output_merged && (request.starter || place.launcher == "torchrun");
    speaks =
        !merged || place.rank == 0 || (may_differ_by_node && place.local_rank.value_or(0) == 0);
  } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): with no rank known, it speaks.
  }
  if (speaks) {
    fail_job(error.what(), 2);
  } else {  // A launcher may kill the speaker first if this process exits at once.
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
  return 2;
}

/// Slurm's wall-time signal would end a program that is still starting. The Trainer unblocks these
/// once it has handlers, and then acts on one that has come meanwhile.
void hold_requeue_signals() {
  sigset_t held;
  sigemptyset(&held);
  sigaddset(&held, SIGUSR1);
  sigaddset(&held, SIGUSR2);
  ::pthread_sigmask(SIG_BLOCK, &held, nullptr);
}

}  // namespace

int run_guarded(const std::function<void()>& body) {
  try {
    body();
    leave_job();
    return 0;
  } catch (const Stopped& stopped) {
    console::warn(stopped.what());
    leave_job();
    return 128 + stopped.signal;
  } catch (const LaunchRefused& error) {
    return refuse(error, true);
  } catch (const UsageError& error) {
    fail_job(error.what(), 2);
    return 2;
  } catch (...) {
    fail_job(current_exception_text(), 1);
    return 1;
  }
}

int main_with_options(int argc, char** argv, TrainerOptions defaults, Flags& flags,
                      const std::function<void(TrainerOptions)>& body) {
  static std::atomic<bool> called = false;
  if (called.exchange(true)) {
    const UsageError error(
        "lockstep::main was called a second time in one program",
        "call lockstep::main_with_options once, and make several Trainers in it");
    fail_job(error.what(), 2);
    return 2;
  }
  hold_requeue_signals();
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  const std::string program = argc > 0 ? Path(argv[0]).filename().string() : "program";
  try {
    if (parse_command_line(program, arguments, defaults, flags) == ParseOutcome::kAnswered)
      return 0;
  } catch (const Error& error) {
    const auto names_a_file = [](const std::string& word) { return word.starts_with("--config"); };
    return refuse(error, std::ranges::any_of(arguments, names_a_file));
  }
  return run_guarded([&] { body(std::move(defaults)); });
}

int main(int argc, char** argv, TrainerOptions defaults, Flags& flags,
         const std::function<void(Trainer&)>& body) {
  return main_with_options(argc, argv, std::move(defaults), flags,
                           [&](const TrainerOptions& options) {
                             Trainer trainer(options, flags);
                             body(trainer);
                           });
}

int main(int argc, char** argv, TrainerOptions defaults,
         const std::function<void(Trainer&)>& body) {
  Flags none;
  return main(argc, argv, std::move(defaults), none, body);
}

}  // namespace lockstep
