#include "run/mlflow/logger.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "run/files/json_file.h"
#include "run/files/layout.h"
#include "run/files/run_info.h"

namespace lockstep::mlflow {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kPatienceForSync{8};

void add_params(PairList& params, const Hyperparameters& values) {
  for (const auto& [name, value] : values) {
    const auto* number = std::get_if<double>(&value);
    const auto spell = [](const auto& any) { return fmt::format("{}", any); };
    // A real keeps its point: --limit-val-batches 1.0 is not 1.
    params.emplace_back(name, number != nullptr ? json_line(*number) : std::visit(spell, value));
  }
}

/// Whether a start from step 0 is another training, and not the last one's restart.
bool replaces_earlier_run(const Spool& spool, const LoggedRun& run) {
  if (run.resumed_from_step != 0) return false;
  PairList params;
  add_params(params, run.hyperparameters);
  bool differs = false;
  bool has_trained = false;
  bool has_finished = false;
  spool.for_each(0, [&](const Entry& entry) {
    const auto* ended = std::get_if<Ended>(&entry);
    has_finished = ended != nullptr && ended->status == "FINISHED";
    if (const auto* measured = std::get_if<Measured>(&entry)) has_trained |= measured->step > 0;
    if (const auto* began = std::get_if<Began>(&entry)) {
      const Pairs earlier(began->params.begin(), began->params.end());
      differs = std::ranges::any_of(params, [&](const auto& param) {
        return earlier.contains(param.first) && earlier.at(param.first) != param.second;
      });
    }
  });
  return differs || (has_trained && has_finished);
}

PairList tags_of(const LoggedRun& run, const Environment& env) {
  PairList tags;
  const auto add = [&](const std::string& key, const std::string& value) {
    if (!value.empty()) tags.emplace_back(key, value);
  };
  if (target_from(env).run_id.empty()) add("mlflow.user", variable(env, "USER"));
  add("lockstep.run_dir", absolute(run.directory).lexically_normal());
  const auto info = run.resumed_from_step ? read_run_info(run.directory) : std::nullopt;
  if (!info || info->starts.empty()) return tags;
  const RunStart& start = info->starts.back();
  if (!start.command_line.empty()) add("mlflow.source.name", start.command_line.front());
  add("mlflow.source.git.commit", start.git_commit);
  add("lockstep.command_line", join(start.command_line, " "));
  add("lockstep.hosts", join(start.hosts, ", "));
  add("lockstep.devices", join(start.devices, ", "));
  add("lockstep.world_size", std::to_string(start.world_size));
  add("lockstep.job_id", start.job_id);
  add("lockstep.starts", std::to_string(info->starts.size()));
  add("lockstep.resumed_from_step", std::to_string(start.step));
  for (const auto& [name, version] : start.versions) add("lockstep.version." + name, version);
  return tags;
}

Ended describe_end(const Path& run_dir, RunStatus status, const std::string& register_as) {
  Ended ended{.time = now_ms(), .status = status == RunStatus::kStopped ? "KILLED" : "FAILED"};
  for (const char* name :
       {run_file::kReport, run_file::kSummary, run_file::kRunInfo, run_file::kConfusionMatrix,
        run_file::kClassAccuracy, run_file::kMistakes, run_file::kProfile, run_file::kTrace}) {
    if (exists(run_dir / name)) ended.files.emplace_back(name);
  }
  if (status != RunStatus::kFinished) return ended;
  ended.status = "FINISHED";
  ended.weights_sha256 = finished_run_hash(run_dir);
  if (ended.weights_sha256.empty()) return ended;
  ended.files.emplace_back(kModelFile);
  ended.register_as = register_as;
  return ended;
}

void copy_to_azure_outputs(const Path& run_dir, const std::vector<std::string>& files) {
  try {
    make_directories(kAzureOutputs);
    if (equivalent(run_dir, kAzureOutputs)) return;
    for (const std::string& name : files) {
      copy_file(run_dir / name, Path(kAzureOutputs) / name,
                std::filesystem::copy_options::overwrite_existing);
    }
  } catch (const std::runtime_error& error) {
    console::warn(fmt::format("the run's files stay in {}: {}", run_dir.string(), error.what()));
  }
}

class MlflowLogger final : public Logger {
 public:
  MlflowLogger(Environment env, std::string register_as)
      : env_(std::move(env)), register_as_(std::move(register_as)) {}

  void begin(const LoggedRun& run) override {
    if (!spool_) open(run);
    known_.clear();
    spool_->for_each(0, [&](const Entry& entry) {
      const auto* measured = std::get_if<Measured>(&entry);
      if (measured == nullptr || measured->step < run.resumed_from_step.value_or(0)) return;
      for (const auto& [name, value] : measured->metrics) remember(measured->step, name, value);
    });
    Began began{.time = now_ms(), .tags = tags_of(run, env_)};
    add_params(began.params, run.hyperparameters);
    add_params(began.params, run.options);
    spool_->append(began);
    if (server_ && !uploader_) uploader_ = std::make_unique<BackgroundUploader>(*spool_, *server_);
  }

  // MLflow cannot forget a point. The steps that a resume repeats give the same values again.
  void log_metrics(const LoggedStep& entry) override {
    if (!spool_) return;
    known_.erase(known_.begin(), known_.lower_bound(entry.step));
    Measured measured{.time = entry.time.time_since_epoch() / 1ms, .step = entry.step};
    for (const auto& [name, value] : entry.metrics) {
      if (remember(entry.step, name, value)) measured.metrics[name] = value;
    }
    if (!measured.metrics.empty()) spool_->append(measured);
  }

  void log_media(const LoggedMedia& media) override {
    if (spool_) spool_->append(Stored{media.file.lexically_relative(spool_->run_dir())});
  }

  void finalize(RunStatus status) override {
    const std::optional<Spool> spool = std::exchange(spool_, std::nullopt);
    const std::optional<RunLock> lock = std::exchange(lock_, std::nullopt);
    const std::unique_ptr<BackgroundUploader> uploader = std::move(uploader_);
    if (!spool) return;
    if (uploader && status == RunStatus::kFailed) uploader->hush();
    const Ended ended = describe_end(spool->run_dir(), status, register_as_);
    if (server_ && server_->is_azure) copy_to_azure_outputs(spool->run_dir(), ended.files);
    spool->append(ended);
    if (uploader) uploader->finish(final_patience(status));
  }

 private:
  void open(const LoggedRun& run) {
    const Spool spool(run.directory);
    std::string problem = fmt::format("{} is not set", kUriVariable);
    try {
      server_ = server_from(env_);
    } catch (const UsageError& error) {
      problem = error.what();
    }
    try {
      lock_ = spool.lock(kPatienceForSync);
    } catch (const UsageError&) {
      if (!spool.exists()) throw;
      server_.reset();
      problem = "that command is at work there now";
    }
    if (lock_) prepare(spool, run);
    spool_ = spool;
    if (server_) return;
    lock_.reset();  // A login node may sync while the job runs.
    console::warn(
        fmt::format("MLflow's entries are kept for `{}`, since {}", spool.sync_command(), problem));
  }

  void prepare(const Spool& spool, const LoggedRun& run) const {
    if (replaces_earlier_run(spool, run)) {
      if (!describe_unsent(spool).empty()) {
        spool.set_aside();
        console::info(fmt::format("the last training's unsent MLflow entries are kept for `{}`",
                                  spool.sync_command()));
      }
      spool.clear();
    }
    SpoolState state = spool.load_state();
    if (server_) state.tracking_uri = server_->uri;
    if (!workspace_from(env_).empty()) state.workspace = workspace_from(env_);
    Target target = target_from(env_);
    // The steps of two fits would run into each other. An Azure ML job has just the one run.
    const bool is_further_fit = Path(run.name).has_parent_path();
    if (is_further_fit && !target.run_id.empty() && !(server_ && server_->is_azure)) {
      target = {.parent_run_id = target.run_id};
    }
    if (state.run_id.empty() || !target.run_id.empty()) state.target = target;
    state.run_name = run.name;
    if (state.start_time == 0) state.start_time = now_ms();
    spool.save_state(state);
  }

  /// False if the step already has that value.
  bool remember(std::int64_t step, const std::string& name, double value) {
    const auto bits = std::isnan(value) ? ~std::uint64_t{0} : std::bit_cast<std::uint64_t>(value);
    const auto [known, added] = known_[step].try_emplace(name, bits);
    return added || std::exchange(known->second, bits) != bits;
  }

  const Environment env_;
  const std::string register_as_;
  std::optional<Server> server_;
  std::optional<Spool> spool_;
  std::optional<RunLock> lock_;
  std::unique_ptr<BackgroundUploader> uploader_;
  std::map<std::int64_t, std::map<std::string, std::uint64_t>>
      known_;  ///< From the newest step on.
};

}  // namespace

std::shared_ptr<Logger> make_logger(Environment env, std::string register_model_as) {
  return std::make_shared<MlflowLogger>(std::move(env), std::move(register_model_as));
}

Deadline final_patience(RunStatus status) {
  if (status == RunStatus::kFinished) return {.for_retries = 10s, .in_all = 24s};
  if (status == RunStatus::kStopped) return {.for_retries = 2s, .in_all = 10s};
  return {.for_retries = 0s, .in_all = 6s};
}

void mark_failed(const Path& run_dir, const Environment& env) {
  const Spool spool(run_dir);
  if (!spool.exists()) return;
  spool.append(describe_end(run_dir, RunStatus::kFailed, ""));
  const auto server = server_from(env);
  if (!server) return;
  const auto deadline =
      std::chrono::steady_clock::now() + final_patience(RunStatus::kFailed).in_all;
  Delivery(spool, *server, console::record, [&](auto /*request_began*/) {
    return std::chrono::steady_clock::now() >= deadline;
  }).catch_up();
}

}  // namespace lockstep::mlflow
