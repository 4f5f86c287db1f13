#pragma once
#include <lockstep/options.h>

#include <map>
#include <memory>
#include <mutex>

#include "cluster/plan/cpus.h"
#include "cluster/plan/interfaces.h"
#include "cluster/plan/plan.h"
#include "engine/comm/group.h"
#include "options/settings.h"
#include "train/resume/run_directory.h"
#include "train/runtime/interruption.h"
#include "train/runtime/placement.h"

namespace lockstep {

/// This process as a rank of a job. There is one, as there is one set of signal handlers, and it
/// lasts until the process ends.
class Session {
 public:
  /// The first call meets the other ranks or, if they are yet to be started, supervises them and
  /// never returns. Later calls return the same session, or throw UsageError if it has ended.
  static Session& join(const TrainerOptions& options, const Settings& settings);
  /// Waits for all ranks to end their programs. Does nothing without a session.
  static void finish();
  /// Ends the job with this rank's error. Returns, having reported it, only if no job was joined.
  static void fail(const std::string& cause, int exit_status);

  [[nodiscard]] Group& group() const { return *group_; }
  [[nodiscard]] JobLink& link() const { return *link_; }
  [[nodiscard]] const Member& member() const { return link_->self(); }
  [[nodiscard]] const LaunchPlan& plan() const { return plan_; }
  [[nodiscard]] c10::Device device() const { return device_; }
  [[nodiscard]] const CpuBudget& cpus() const { return cpus_; }
  [[nodiscard]] const NetworkInterface& interface() const { return interface_; }
  [[nodiscard]] InterruptionWatch& interruptions() { return interruptions_; }
  /// As "4 ranks on 2 nodes (slurm), exchanging through shared memory and Gloo".
  [[nodiscard]] std::string describe() const;

  /// Collective. Rank 0's `requested` counts; empty means the job's default. Returns it too.
  Path choose_run_directory(const Path& requested);
  /// Collective. With an empty `root`, nothing is written.
  RunDirectory& open_run_directory(const Path& root);

  /// Collective. Requeues the job where that is asked for, possible and `worthwhile`, and throws
  /// Stopped with `message`.
  [[noreturn]] void stop(const Interruption& interruption, bool worthwhile, std::string message);

 private:
  Session(LaunchPlan plan, const Placement& placement, const TrainerOptions& options,
          const Settings& settings, Path default_run_dir);
  void meet(const TrainerOptions& options, const Settings& settings, Environment env, Engine* mpi);
  void budget_threads(const TrainerOptions& options, const Environment& env);
  [[noreturn]] void end_with(const Failure& failure, Seconds timeout);

  LaunchPlan plan_;
  Path default_run_dir_;
  bool may_requeue_;
  InterruptionWatch interruptions_;
  std::unique_ptr<JobLink> link_;
  std::unique_ptr<Group> group_;
  std::string engine_name_;
  c10::Device device_ = c10::kCPU;
  CpuBudget cpus_;
  bool own_cores_ = false;
  NetworkInterface interface_;
  std::map<Path, std::unique_ptr<RunDirectory>> run_directories_;
  std::atomic<RunDirectory*> current_run_ = nullptr;
};

}  // namespace lockstep
