#include "train/runtime/runtime.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/console.h"
#include "base/last_words.h"
#include "base/os/bounded.h"
#include "base/text.h"
#include "cluster/elastic/lease.h"
#include "cluster/link/typed_collectives.h"
#include "cluster/rendezvous/job_credentials.h"
#include "cluster/supervisor/crash.h"
#include "cluster/supervisor/orphan_reaper.h"
#include "cluster/supervisor/signals.h"
#include "cluster/supervisor/slurm_control.h"
#include "cluster/supervisor/supervisor.h"
#include "engine/comm/engines.h"
#include "engine/kernels/kernels.h"
#include "run/directory/run_directory.h"
#include "run/files/lock_state.h"
#include "train/runtime/job_identity.h"
#include "train/runtime/placement.h"
#include "train/runtime/process_tuning.h"
#include "train/runtime/supervision.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CpuSharing, cpus, most_sharing, alike, ranks, cpus_in_use)

namespace {

constexpr const char* kStartUp = "start-up";

std::pair<Placement, LaunchPlan> plan_for(const RuntimeOptions& options, const Host& host) {
  try {
    const Placement placement(options.gpus, host.env);
    LaunchPlan plan = placement.plan(options.launch);
    if (!plan.ranks_to_start.empty() && !host.start_ranks) {
      throw UsageError("this program cannot start ranks itself",
                       "start it once for each rank, with srun, mpirun or lockstep run");
    }
    return {placement, std::move(plan)};
  } catch (const UsageError& error) {
    throw LaunchRefused(error);
  }
}

/// Rank 0's text, through an engine that works before the rendezvous.
std::string share_text(Engine& engine, std::string text) {
  const auto over = [](void* data, std::size_t bytes) {
    return at::from_blob(data, {static_cast<std::int64_t>(bytes)}, at::kByte);
  };
  std::size_t size = text.size();
  engine.broadcast(over(&size, sizeof size), 0);
  text.resize(size);
  engine.broadcast(over(text.data(), size), 0);
  return text;
}

/// Some launchers do not tell a process how the others are laid out; the rendezvous does.
void check_layout(const JobLink& link, const LaunchRequest& options) {
  if (options.num_nodes && *options.num_nodes != link.node_count()) {
    throw UsageError(
        fmt::format("--num-nodes is {}, but the {} ranks are on {}", *options.num_nodes,
                    link.world_size(), count_of(link.node_count(), "node")),
        "launch that many nodes, or leave --num-nodes out");
  }
  if (options.devices && *options.devices != link.node_size()) {
    throw UsageError(fmt::format("--devices is {}, but {} has {}", *options.devices,
                                 link.self().host, count_of(link.node_size(), "rank")),
                     "launch that many ranks on each node, or leave --devices out");
  }
}

/// Collective. Any rank may be the next rank 0, and must then find the checkpoints.
void check_seen_by_all(JobLink& link, const Path& run_dir) {
  const std::string holder = link.broadcast(kStartUp, look_at_lock(run_dir).holder);
  for (int tries = 0; look_at_lock(run_dir).holder != holder; ++tries) {
    if (tries == 50) {
      throw UsageError(
          fmt::format("this job may lose nodes, but {} does not see rank 0's run directory {}",
                      link.self().host, run_dir.string()),
          "give a --run-dir on a file system that all nodes share");
    }
    std::error_code absent;  // Opening the directory makes NFS forget what it has cached.
    const std::filesystem::directory_iterator refresh(run_dir, absent);
    link.note_progress();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace

std::unique_ptr<Runtime> Runtime::start(const RuntimeOptions& options, Host host,
                                        const Settings& settings) {
  auto [placement, plan] = plan_for(options, host);
  if (plan.topology.rank == 0 && !plan.supervised) {
    for (const std::string& warning : plan.warnings) console::warn(warning);
  }
  Path run_dir = plan.supervised ? run_directory_from_supervisor(host.env)
                                 : default_run_directory(plan, settings, options.program, host.env);
  if (!plan.ranks_to_start.empty()) host.start_ranks(plan, run_dir);
  return std::unique_ptr<Runtime>(new Runtime(std::move(plan), placement, options, std::move(host),
                                              settings, std::move(run_dir)));
}

Runtime::Runtime(LaunchPlan plan, const Placement& placement, const RuntimeOptions& options,
                 Host host, const Settings& settings, Path default_run_dir)
    : host_(std::move(host)),
      plan_(std::move(plan)),
      default_run_dir_(std::move(default_run_dir)),
      may_requeue_(!requeue_signals(plan_, options).empty()),
      interruptions_(plan_.job ? plan_.job->deadline : std::nullopt,
                     time_left(plan_, options, host_.env)),
      grant_(read_cpu_grant(host_.env)) {
  for (const std::string& name : supervised_variable_names()) {
    if (host_.env.contains(name)) ::unsetenv(name.c_str());
  }
  take_signals(options);
  if (host_.tunes_process) tune_process(options.saves_memory, host_.env);
  if (host_.installs_kernels) kernels::install();

  const std::string& backend = options.launch.backend;
  ChosenEngine chosen;
  if (backend == "mpi") {
    chosen = {make_mpi_engine(plan_.topology.rank, plan_.topology.world_size), "MPI"};
    take_signals(options);               // MPI_Init sets handlers of its own.
    grant_ = read_cpu_grant(host_.env);  // It may bind the process too.
  }
  try {
    meet(options, settings, chosen.engine.get());
  } catch (...) {
    [[maybe_unused]] auto* const unfinished = chosen.engine.release();  // MPI_Finalize would wait.
    throw;
  }
  try {  // From here on, the other ranks must hear of a failure while this object still exists.
    if (!plan_.supervised && !host_.env.contains(kLeaseVariable))
      check_layout(*link_, options.launch);
    sharing_ = decide_values_by_node(*link_, kStartUp, encode_affinity(grant_), share_cpus);
    device_ = placement.take_device(*link_);
    generators_ = GlobalGenerators(device_, host_.also_seed);
    set_compute(options.threads, options.deterministic);
    interface_ = choose_interface(host_.env, link_->local_address());
    const bool own_cores = sharing_.alike * cpus_.threads <= std::ssize(grant_.affinity);
    if (!chosen.engine) chosen = choose_engine(*link_, backend, own_cores, interface_.address);
    chosen = placement.extend_to(device_, std::move(chosen), *link_, backend, interface_.name);
    engine_name_ = chosen.description;
    group_ = std::make_unique<Group>(*link_, std::move(chosen.engine));
    if (!device_.is_cpu()) gpu_watch_.emplace(*group_, device_);
  } catch (const UsageError& error) {
    link_->fail(error.what(), 2);
  } catch (const c10::AcceleratorError& error) {
    link_->fail(error.what_without_backtrace(), 1);
  } catch (const std::exception& error) {
    link_->fail_secondary(error.what());
  }
  link_->set_place(0, "the program's own code", false);
}

Runtime::~Runtime() = default;

void Runtime::take_signals(const RuntimeOptions& options) const {
  if (!host_.handles_signals) return;
  install_crash_handler();
  install_signal_handlers({requeue_signals(plan_, options), plan_.supervised});
}

void Runtime::meet(const RuntimeOptions& options, const Settings& settings, Engine* mpi) {
  Environment env = host_.env;
  if (mpi != nullptr) env[kJobTokenVariable] = share_text(*mpi, make_job_token());
  const Path directory = options.run_dir.empty() ? default_run_dir_.parent_path() : options.run_dir;
  const Topology& topology = plan_.topology;
  // A requeue takes all ranks, so a request for one waits until they have met.
  const auto met = std::make_shared<std::atomic<bool>>(false);
  LinkOptions link{
      .rank = topology.rank,
      .world_size = topology.world_size,
      .credentials = rank_credentials(plan_, env, directory),
      .fingerprint = options_fingerprint(settings),
      .node_hint = plan_.node_rank_stated ? std::to_string(topology.node_rank.value_or(0)) : "",
      .single_node = plan_.single_node,
      .main_address = topology.main_address,
      .hosts = plan_.hosts,
      .main_port = topology.main_port,
      .address_directory = directory,
      .timeout = options.timeout,
      .on_failure =
          [this, timeout = options.timeout](const Failure& failure) { end_with(failure, timeout); },
      .stop_signal =
          [this, met] { return *met ? interruptions_.pending().signal : pending_signals().stop; },
      .pending_crash = pending_crash};
  if (mpi != nullptr) {
    link.share_addresses = [mpi](const std::string& text) { return share_text(*mpi, text); };
  }
  link_ = std::make_unique<JobLink>(std::move(link));
  *met = true;
  link_->set_place(0, kStartUp, true);
  report_started_to_supervisor();
  console::set_quiet(topology.rank != 0);
}

void Runtime::set_compute(std::optional<int> threads, bool deterministic) {
  CpuBudget budget = budget_cpus(grant_, sharing_, threads, host_.env);
  if (deterministic && !threads) {
    budget.threads = 1;
    budget.reason = "--deterministic, unless --threads is given";
  }
  for (const std::string& warning : budget.warnings) {
    if (std::ranges::count(cpus_.warnings, warning) == 0) console::warn(warning);
  }
  cpus_ = std::move(budget);
  at::set_num_threads(cpus_.threads);
  if (deterministic && !device_.is_cpu()) require_repeatable_gpu_kernels();
}

std::string Runtime::describe() const {
  const int nodes = link_->node_count();
  std::string text = count_of(link_->world_size(), device_.is_cpu() ? "rank" : "GPU") + " on " +
                     count_of(nodes, "node");
  if (plan_.topology.launcher != "none") text += " under " + plan_.topology.launcher;
  if (link_->world_size() > 1) text += ", exchanging through " + engine_name_;
  if (nodes > 1) text += " on " + interface_.name;
  return text;
}

Path Runtime::choose_run_directory(const Path& requested) {
  link_->set_place(0, kStartUp, true);
  Path chosen =
      link_->broadcast(kStartUp, (requested.empty() ? default_run_dir_ : requested).string());
  if (!requested.empty() &&
      requested != chosen) {  // Allowed, but also the sign of two jobs mixed up.
    console::set_quiet(false);
    console::warn(
        fmt::format("rank {} was given --run-dir {}, but rank 0's {} is the one that counts",
                    link_->rank(), requested.string(), chosen.string()));
    console::set_quiet(true);
  }
  return chosen;
}

RunDirectory& Runtime::open_run_directory(const Path& root) {
  std::unique_ptr<RunDirectory>& run = run_directories_[root.lexically_normal() / ""];
  if (!run) {
    const auto is_stopping = [] {
      const PendingSignals signals = pending_signals();
      return signals.stop != 0 || signals.requeue != 0;
    };
    Succession succession{.last_failure = variable(host_.env, kLastFailureVariable)};
    const Path lease = variable(host_.env, kLeaseVariable);
    if (!lease.empty()) {
      succession.elastic_job = variable(host_.env, kElasticJobVariable);
      succession.check_lease = [lease] { check_lease(lease); };
      succession.on_advance = [lease] { tell_of_advance(lease); };
    }
    run = std::make_unique<RunDirectory>(root, link_->rank(), link_->world_size(), is_stopping,
                                         std::move(succession));
    link_->barrier(kStartUp);  // No rank touches the logs of a job that holds the lock.
    if (!lease.empty() && !root.empty()) check_seen_by_all(*link_, root);
    run->open_log();
    console::record(fmt::format("interface {} ({}); {}: {}", interface_.name, interface_.address,
                                count_of(cpus_.threads, "thread"), cpus_.reason));
    if (!device_.is_cpu()) console::record("device " + device_.str());
  }
  current_run_ = run.get();
  return *run;
}

void Runtime::stop(const Interruption& interruption, bool worthwhile, std::string message) {
  link_->set_place(0, "stopping", false);
  if (const Path lease = variable(host_.env, kLeaseVariable);
      !lease.empty() && is_regrouping(lease)) {
    message += "; the nodes that are there now, if any, go on from it";
  }
  const bool requeue =
      interruption.requeue && may_requeue_ && plan_.job && !plan_.job->requeue_id.empty();
  if (requeue && !worthwhile) {
    message += "; not requeued, since starting again would get no further";
  } else if (requeue && link_->rank() == 0) {
    try {
      requeue_slurm_job(plan_.job->requeue_id);
      message += "; requeued as job " + plan_.job->requeue_id;
    } catch (const Error& error) {  // The run is saved, so this is no failure to restart from.
      message += std::string("; not requeued: ") + error.what();
    }
  }
  link_->barrier("stopping");  // Slurm may end the whole step when its first task exits.
  throw Stopped(interruption.signal, message);
}

void Runtime::finish() {
  for (const auto& entry : run_directories_) {
    if (entry.second) entry.second->close_loggers();
  }
  link_->finish();
  gpu_watch_.reset();
  group_.reset();
}

// The job may have failed because a pipe is full or a file system hangs, so no wait is unbounded.
void Runtime::end_with(const Failure& failure, Seconds timeout) {
  // Where all output goes to one place, rank 0 speaks for everyone if it can.
  const bool speaks = plan_.topology.rank == 0 || !failure.from_main_rank || !plan_.output_merged;
  const bool passed_on = report_to_supervisor(speaks ? failure.message : "", failure.exit_status);
  if (speaks && !passed_on) {
    console::last_error(failure.message);
  } else {
    console::last_record("error: " + failure.message);
  }
  // A frozen rank will never exit by itself, and launchers wait for it.
  const bool frozen = failure.silent_rank && link_;
  const bool frozen_here = frozen && failure.silent.node == member().node;
  const bool in_slurm_step = plan_.job && !plan_.job->step_id.empty();
  const std::string step = in_slurm_step ? plan_.job->id + "." + plan_.job->step_id : "";
  // Killed from here, a supervisor could neither give the cause nor restart the ranks.
  const bool kills_step =
      frozen && !frozen_here && speaks && in_slurm_step && !report_held_step(step);

  if (RunDirectory* const run = current_run_) {
    finish_within(time_to_record_failure(timeout),
                  [run, failure] { run->record_failure(failure.message, failure.from_main_rank); });
  }
  finish_within(Seconds{0.5}, [last_call = host_.before_failure_exit, failure] {
    if (last_call) last_call(failure.message);
    (void)std::fflush(stdout);
  });
  if (in_slurm_step) std::this_thread::sleep_for(kForSrunToPrint);
  // If one supervisor started both ranks, it kills the frozen one. It would take a signal from
  // this rank for the cause.
  if (frozen_here && !(plan_.supervised && is_sibling(failure.silent.pid))) {
    ::kill(failure.silent.pid, SIGKILL);
  }
  if (kills_step) kill_slurm_step(step);
  ::_exit(failure.exit_status);
}

}  // namespace lockstep
