#include "train/api/trainer_setup.h"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <torch/version.h>

#include "base/console.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "base/version.h"
#include "cluster/link/typed_collectives.h"
#include "engine/gpu/driver.h"
#include "options/flag.h"
#include "run/directory/earlier_start.h"
#include "run/directory/run_directory.h"
#include "train/api/process_runtime.h"
#include "train/api/resolve.h"
#include "train/runtime/process_tuning.h"

namespace lockstep {
namespace {

std::string path_in(const SettingValues& values, const std::string& name) {
  const auto found = values.find(name);
  const nlohmann::json value = parse_shallow_json(found == values.end() ? "" : found->second);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace

void announce(const Runtime& runtime, const TrainerOptions& options) {
  console::info(fmt::format(
      "lockstep {}: {}\n{} a rank: {}\nseed {}, {}", version(), runtime.describe(),
      count_of(runtime.cpus().threads, "thread"), runtime.cpus().reason, options.seed.value_or(0),
      options.barebones          ? "no run directory"
      : options.fast_dev_run > 0 ? "nothing is written (--fast-dev-run)"
                                 : "run directory " + options.run_dir.string()));
}

TrackingSetup tracking_setup(const Runtime& runtime, const TrainerOptions& options,
                             const Settings& settings,
                             std::vector<std::shared_ptr<Logger>> loggers) {
  const auto& job = runtime.plan().job;
  TrackingSetup tracking{.logger = options.logger,
                         .register_model_as = options.register_model_as,
                         .settings = settings,
                         .loggers = std::move(loggers),
                         .world_size = runtime.group().size(),
                         .job_id = job ? job->id : "",
                         .libtorch_version = TORCH_VERSION};
  if (runtime.group().rank() == 0) {  // No other rank records a start.
    for (const Member& member : runtime.link().members()) {
      if (member.local_rank == 0) tracking.hosts.push_back(member.host);
    }
  }
  if (!runtime.device().is_cpu()) tracking.accelerators = find_gpus().names;
  return tracking;
}

TrainerSetup set_up_trainer(TrainerOptions given, const Flags& flags) {
  constexpr const char* kName = "start-up";
  check_options(given);
  std::set<std::string> set_in_code = settings_in_code(given, flags);
  const bool init_weights_given = !given.init_weights.empty();
  Runtime& runtime = join_job(given, record_settings(given, &flags));
  JobLink& link = runtime.link();
  const Path run_dir = runtime.choose_run_directory(given.run_dir);
  RunDirectory& run = runtime.open_run_directory(keeps_no_files(given) ? Path() : run_dir);

  RecordedSettings earlier;
  if (link.rank() == 0) earlier = read_earlier_start(run.path_of_next_fit(), given.ckpt_path);
  if (run.writes() && run.fits_begun() > 0) {  // A later Trainer must make the first one's data.
    SettingValues first = read_hparams(run_dir);
    earlier.values.insert(first.extract("seed"));
  }
  std::vector<std::string> inherited = apply_inherited(
      broadcast_value(link, kName, choose_inherited(earlier, given, flags)), given, flags);
  const std::int64_t drawn = std::stoll(random_hex(4), nullptr, 16) / 2;
  const std::int64_t seed = broadcast_value(link, kName, given.seed.value_or(drawn));
  given.seed = seed;

  TrainerOptions options = expand_fast_dev_run(given);
  options.run_dir = run_dir;
  if (strategy_named(options.strategy).batch_is_a_nodes) {
    split_batch_in_nodes(options, link.world_size(), link.node_count());
  }
  (void)resolve_checkpoints(options);  // A monitor is refused before the program loads its data.
  runtime.set_compute(options.threads, options.deterministic);
  tune_kernels(options.matmul_precision, options.benchmark);
  at::manual_seed(seed);
  if (const auto& old = options::FlagSet::of(flags).old_spellings; !old.empty()) {
    console::warn("old spellings still work: " + join(old, "; "));
  }
  announce(runtime, options);
  std::erase_if(inherited, [](const std::string& flag) { return flag.starts_with("--seed "); });
  if (!inherited.empty()) console::info("inherited from the run's record: " + join(inherited, " "));
  return {.runtime = runtime,
          .run = run,
          .options = std::move(options),
          .settings = record_settings(given, &flags),
          .set_in_code = std::move(set_in_code),
          .init_weights_given = init_weights_given,
          .earlier_init_weights = path_in(earlier.values, "init-weights")};
}

}  // namespace lockstep
