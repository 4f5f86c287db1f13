#include "train/context.h"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>
#include <torch/version.h>

#include "base/console.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/version.h"
#include "engine/comm/cuda.h"
#include "engine/data/seeding.h"
#include "options/flag.h"
#include "options/strategy.h"
#include "run/loggers/tracking_setup.h"
#include "train/metrics/profiler.h"
#include "train/resume/run_record.h"
#include "train/training_schedule.h"

namespace lockstep::detail {
namespace {

TrainerOptions checked(const TrainerOptions& options) {
  check_options(options);
  return options;
}

RunDirectory& open_run(Session& session, TrainerOptions& options) {
  options.run_dir = session.choose_run_directory(options.run_dir);
  return session.open_run_directory(keeps_no_files(options) ? Path() : options.run_dir);
}

/// The seed of the checkpoint that the run is likely to start from.
std::optional<std::int64_t> stored_seed(const TrainerOptions& options, JobLink& link) {
  if (keeps_no_files(options)) return std::nullopt;
  const bool from_elsewhere = !options.ckpt_path.empty() && exists(options.ckpt_path);
  if (const auto seed = recorded_seed(options.run_dir); seed && !from_elsewhere) return seed;
  const Path source = from_elsewhere ? options.ckpt_path : options.run_dir / "checkpoints";
  if (!exists(source)) return std::nullopt;
  try {
    const auto stored = read_checkpoint(source, [&] { link.note_progress(); });
    return decode_record(stored.checkpoint.trainer_json).seed;
  } catch (const Error&) {
    return std::nullopt;  // Whatever tries to start from it says what is wrong.
  }
}

std::int64_t agree_on_seed(const TrainerOptions& options, JobLink& link) {
  std::optional<std::int64_t> seed = options.seed;
  if (link.rank() == 0 && !seed) seed = stored_seed(options, link);
  if (!seed) seed = std::stoll(random_hex(4), nullptr, 16) / 2;
  return std::stoll(link.broadcast("start-up", std::to_string(*seed)));
}

TrackingSetup tracking_setup(const Context& context) {
  const auto& job = context.session.plan().job;
  TrackingSetup setup{.logger = context.options.logger,
                      .register_model_as = context.options.register_model_as,
                      .settings = context.settings,
                      .loggers = context.loggers,
                      .world_size = context.group.size(),
                      .job_id = job ? job->id : "",
                      .libtorch_version = TORCH_VERSION};
  if (context.group.rank() == 0) {  // No other rank records a start.
    for (const Member& member : context.group.link().members()) {
      if (member.local_rank == 0) setup.hosts.push_back(member.host);
    }
  }
  if (!context.device.is_cpu()) setup.accelerators = find_gpus().names;
  return setup;
}

/// Turns a node's batch size into a rank's or, where it does not divide, into the job's.
void split_batch_in_nodes(TrainerOptions& options, const JobLink& link) {
  const int nodes = link.node_count();
  if (options.strategy == "dp" && nodes > 1) {
    throw UsageError(fmt::format("--strategy dp is for one node, but the ranks are on {}", nodes),
                     "use ddp2, which does the same on each node, or ddp");
  }
  if (options.global_batch_size || options.deterministic) return;
  const std::int64_t batch = options.batch_size.value_or(kDefaultBatch) * nodes;
  if (batch % link.world_size() == 0) {
    options.batch_size = batch / link.world_size();
  } else {
    options.batch_size.reset();
    options.global_batch_size = batch * options.accumulate_grad_batches;
  }
}

constexpr std::int64_t seed_part(std::string_view name) {
  std::uint64_t bits = 0;
  for (const char letter : name) bits = bits * 131 + letter;
  return static_cast<std::int64_t>(bits);
}

}  // namespace

Context::Context(Trainer& owner, const TrainerOptions& given, const Flags& flags)
    : trainer(owner),
      options(expand_fast_dev_run(checked(given))),
      settings(record_settings(given, &flags)),
      session(Session::join(options, settings)),
      group(session.group()),
      device(session.device()),
      collective_scheduler(group),
      run(open_run(session, options)),
      seed(agree_on_seed(options, group.link())),
      requests(session.interruptions()),
      recorder(group.size()) {
  options.seed = seed;
  settings["seed"].json = std::to_string(seed);
  at::manual_seed(seed);
  if (strategy_named(options.strategy).batch_is_a_nodes) {
    split_batch_in_nodes(options, group.link());
    if (group.size() > 1) batch_gather.emplace(group, collective_scheduler, device);
  }
  if (const auto& old = FlagSet::of(flags).old_spellings; !old.empty()) {
    console::warn("old spellings still work: " + join(old, "; "));
  }
  enter("the program's own code", false);
  if (group.rank() == 0 && options.enable_progress_bar) progress.emplace(stdout_is_terminal());
  console::info(
      fmt::format("lockstep {}: {}\n{} a rank: {}\nseed {}, {}", version(), session.describe(),
                  count_of(session.cpus().threads, "thread"), session.cpus().reason, seed,
                  options.barebones          ? "no run directory"
                  : options.fast_dev_run > 0 ? "nothing is written (--fast-dev-run)"
                                             : "run directory " + options.run_dir.string()));
}

Context::Attachment::Attachment(Context& context, Module& module) : context_(context) {
  if (context.module != nullptr) {
    throw Error("the Trainer was started from one of its own hooks",
                "call fit, validate, test and predict one after another");
  }
  context.run.configure(tracking_setup(context));
  context.module = &module;
  for (const auto& callback : context.callbacks) context.hook_targets.push_back(callback.get());
  context.hook_targets.push_back(&module);
  for (Hooks* const hooks : context.hook_targets) hooks->context_ = &context;
}

Context::Attachment::~Attachment() {
  // An exception keeps the phase that it came from, for the report.
  context_.enter(std::uncaught_exceptions() > 0 ? context_.phase_ : "the program's own code",
                 false);
  for (Hooks* const hooks : std::exchange(context_.hook_targets, {})) hooks->context_ = nullptr;
  context_.module = nullptr;
  context_.step = nullptr;
  context_.sanity_checking = context_.step_under_way = false;
  context_.recorder = Recorder(context_.group.size());
  context_.settled.clear();
  if (context_.progress) context_.progress->clear();
}

void Context::enter(const char* phase, bool timed) {
  phase_ = phase;
  time_as(phase);
  group.link().set_place(position.step + (step_under_way ? 1 : 0), phase, timed);
}

void Context::time_as(const char* phase) {
  run.time_as(phase);
  if (profiler != nullptr) profiler->enter(phase);
}

void Context::call(const Hook& hook, std::int64_t moment) {
  enter(hook.name);
  seed_global_generator({seed, kSeedHook, moment, seed_part(hook.name)});
  for (Hooks* const hooks : hook_targets) (hooks->*hook.function)();
}

void Context::publish(const Metrics& values, bool to_logger) {
  scores.post(values);
  Metrics recorded = values;
  for (const auto& entry : settled) recorded.erase(entry.first);
  run.record(recorded, to_logger);
}

MetricTable Context::merged(const MetricTable& table) {
  recorder.read_pending();
  return merge_over_ranks(table, group);
}

FeedOptions Context::feed_options(const Batching& batching) const {
  // A loader thread with no CPU of its own would only take turns with training.
  const int cpus = session.cpus().cpus;
  const int workers = options.num_workers.value_or(std::min(cpus / 2, 4));
  return {.batching = batching,
          .rank = group.rank(),
          .world_size = group.size(),
          .seed = seed,
          .workers = workers < 0 ? cpus : workers,
          .prefetch_factor = options.prefetch_factor,
          .on_progress = [&link = group.link()] { link.note_progress(); }};
}

}  // namespace lockstep::detail
