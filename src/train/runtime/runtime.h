#pragma once
#include <lockstep/error.h>

#include <atomic>
#include <map>
#include <memory>

#include "cluster/plan/cpus.h"
#include "cluster/plan/interfaces.h"
#include "engine/comm/group.h"
#include "engine/data/seeding.h"
#include "engine/gpu/watch.h"
#include "options/settings.h"
#include "train/runtime/host.h"
#include "train/runtime/interruption.h"

namespace lockstep {

class Placement;
class RunDirectory;

/// The launch does not fit the options. Every process of a node finds the same.
struct LaunchRefused : UsageError {
  explicit LaunchRefused(const UsageError& error) : UsageError(error) {}
};

/// This process as a rank of a job: its links to the others, its device and its CPUs. Until
/// `finish`, a failure anywhere in the job ends the process.
class Runtime {
 public:
  /// Meets the other ranks or, if they are yet to be started, has the host do that and never
  /// returns. All ranks must have the same `settings`. Throws LaunchRefused, having changed
  /// nothing, or Error if the ranks cannot meet.
  [[nodiscard]] static std::unique_ptr<Runtime> start(const RuntimeOptions& options, Host host,
                                                      const Settings& settings);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  [[nodiscard]] Group& group() const { return *group_; }
  [[nodiscard]] JobLink& link() const { return *link_; }
  [[nodiscard]] const Member& member() const { return link_->self(); }
  [[nodiscard]] const LaunchPlan& plan() const { return plan_; }
  [[nodiscard]] c10::Device device() const { return device_; }
  [[nodiscard]] const GlobalGenerators& generators() const { return generators_; }
  [[nodiscard]] const CpuBudget& cpus() const { return cpus_; }
  [[nodiscard]] const NetworkInterface& interface() const { return interface_; }
  [[nodiscard]] InterruptionWatch& interruptions() { return interruptions_; }
  /// As "4 ranks on 2 nodes (slurm), exchanging through shared memory and Gloo".
  [[nodiscard]] std::string describe() const;

  /// Sets how LibTorch computes from now on. Never communicates.
  void set_compute(std::optional<int> threads, bool deterministic);

  /// Collective. Rank 0's `requested` counts; empty means the job's default. Returns it too.
  Path choose_run_directory(const Path& requested);
  /// Collective. With an empty `root`, nothing is written.
  RunDirectory& open_run_directory(const Path& root);

  /// Collective. Requeues the job where that is asked for, possible and `worthwhile`, and throws
  /// Stopped with `message`.
  [[noreturn]] void stop(const Interruption& interruption, bool worthwhile, std::string message);
  /// Waits for all ranks to end their programs.
  void finish();

 private:
  Runtime(LaunchPlan plan, const Placement& placement, const RuntimeOptions& options, Host host,
          const Settings& settings, Path default_run_dir);
  void take_signals(const RuntimeOptions& options) const;
  void meet(const RuntimeOptions& options, const Settings& settings, Engine* mpi);
  [[noreturn]] void end_with(const Failure& failure, Seconds timeout);

  Host host_;
  LaunchPlan plan_;
  Path default_run_dir_;
  bool may_requeue_;
  InterruptionWatch interruptions_;
  std::map<Path, std::unique_ptr<RunDirectory>> run_directories_;
  std::atomic<RunDirectory*> current_run_ = nullptr;
  std::unique_ptr<JobLink> link_;  // After what its thread uses.
  std::unique_ptr<Group> group_;
  std::optional<GpuWatch> gpu_watch_;
  std::string engine_name_;
  c10::Device device_ = c10::kCPU;
  GlobalGenerators generators_;
  CpuGrant grant_;
  CpuSharing sharing_;
  CpuBudget cpus_;
  NetworkInterface interface_;
};

}  // namespace lockstep
