#include "train/resume/fit_record.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include "base/json.h"
#include "base/text.h"
#include "train/resume/model_state.h"
#include "train/resume/rank_agreement.h"
#include "train/resume/resume_check.h"
#include "train/step/optimizer_set.h"

namespace lockstep {
namespace {

constexpr const char* kDescribing = "describing the run";
constexpr const char* kNoWeights = "none";

void describe_data(FixedSettings& fixed, const Rank& rank, const std::string& name,
                   const DataSources& data) {
  if (data.empty()) return;
  fixed[name] = describe_sources(data);
  std::string digests;
  for (const auto& source : data) {
    if (rank.is_main()) digests += source->contents_digest();
  }
  digests = rank.link().broadcast(kDescribing, digests);
  if (!digests.empty()) fixed[name + " (a sample of its contents)"] = digests;
}

/// A resume loads none, so naming other ones is a mistake. Files are compared by what they hold
/// where that can be done, and else by name.
std::optional<Change> change_of_initial_weights(const Rank& rank, const InitialWeights& weights,
                                                const std::string& hash_before) {
  std::string description;
  if (rank.is_main() && !weights.path.empty()) {
    const std::string hash = hash_before.empty() ? "" : weights.hash();
    const bool same_name = weights.path == weights.earlier_path;
    if (hash.empty() ? !same_name : hash != hash_before) {
      description = same_name
                        ? fmt::format("--init-weights {} holds other weights now", weights.path)
                        : fmt::format("--init-weights was {} and is now {}",
                                      weights.earlier_path.empty() ? "unset" : weights.earlier_path,
                                      weights.path);
      description += "; a resume does not load them";
    }
  }
  description = rank.link().broadcast(kDescribing, description);
  return description.empty() ? std::nullopt : std::optional(Change{"init-weights", description});
}

/// A misspelt one would rank the run's checkpoints by nothing.
std::optional<Change> change_of_monitor(const std::string& monitor, const Snapshot& start) {
  const RunRecord& record = start.record;
  if (monitor == start.monitor || record.position.validated_step < 0 ||
      record.metrics.contains(monitor)) {
    return std::nullopt;
  }
  std::vector<std::string> names;
  for (const auto& entry : record.metrics) names.push_back(entry.first);
  return Change{"monitor", fmt::format("--monitor is now {}, but the run has logged only {}",
                                       monitor, join(names, ", "))};
}

}  // namespace

DataSource& check_fit_inputs(const Rank& rank, const Model& model, const FitPlan& plan,
                             const FitInputs& inputs) {
  if (inputs.train.size() != 1) {
    throw UsageError(fmt::format("fit was given {} training sets", inputs.train.size()),
                     "give one; a Dataset of your own can join several");
  }
  DataSource& source = *inputs.train.front();
  if (plan.step.deterministic && !source.size()) {
    throw UsageError("--deterministic cannot train on a stream, whose samples depend on the ranks",
                     "use a Dataset, or leave --deterministic out");
  }
  check_same_on_all_ranks(rank.group, "their model", describe_layout(model));
  check_same_frozen(rank.group, model);
  check_same_on_all_ranks(rank.group, "their training data", describe_sources(inputs.train));
  check_same_on_all_ranks(rank.group, "their validation data", describe_sources(inputs.validation));
  return source;
}

std::string start_afresh(const Rank& rank, const Model& model, const InitialWeights& weights) {
  std::string hash = rank.is_main() && !weights.path.empty() ? weights.load() : kNoWeights;
  if (!model.is_guest()) share_weights(rank.group, model);  // A guest needs them sooner.
  return hash;
}

void record_batching(RunRecord& record, const Batching& batching, const DataSource& train) {
  record.batching = batching;
  record.settings["the global batch size"] = std::to_string(batching.global * train.unit());
}

RunRecord describe_fit(const Rank& rank, const Model& model, const FitPlan& plan,
                       const FitInputs& inputs, const Batching& batching,
                       const OptimizerSet& optimizers) {
  RunRecord record{.settings = fixed_settings(inputs.settings),
                   .hparams = inputs.settings,
                   .set_in_code = inputs.set_in_code,
                   .metadata = model.metadata(),
                   .world_size = rank.group.size(),
                   .seed = rank.seed,
                   .batch_size = plan.batches.batch_size};
  if (inputs.ckpt_path != "last") record.started_from = inputs.ckpt_path;
  FixedSettings& fixed = record.settings;
  fixed["--seed"] = std::to_string(rank.seed);
  record_batching(record, batching, *inputs.train.front());
  if (!model.is_guest()) {  // A guest's tensors are by now those of its checkpoint.
    fixed["the model"] = describe_layout(model);
    fixed["the number of trainable tensors"] = std::to_string(trainable_names(model).size());
  }
  describe_data(fixed, rank, "the training data", inputs.train);
  describe_data(fixed, rank, "the validation data", inputs.validation);
  optimizers.describe(fixed);
  fixed.insert(inputs.fixed.begin(), inputs.fixed.end());
  if (plan.step.syncs_batch_norm) {
    fixed["batch norm's batch (at most ranks x --micro-batch-size)"] =
        std::to_string(batching.joint > 0 ? batching.joint : batching.micro * rank.group.size());
  }
  if (plan.step.deterministic) {
    fixed["the micro-batch size"] = std::to_string(batching.micro);
    fixed["the number of threads"] = std::to_string(rank.threads);
  }
  // A guest saves nothing only in fits of no account, such as the Tuner's.
  const bool can_go_on =
      plan.checkpoints.enabled ? inputs.train.front()->size().has_value() : model.is_guest();
  if (plan.is_elastic && !can_go_on) {
    throw UsageError(
        fmt::format(
            "this job may lose nodes, but its run could not go on with other ranks, since {}",
            plan.checkpoints.enabled ? "each rank reads a stream of its own"
                                     : "it saves no checkpoints"),
        "train on a dataset with checkpoints, or on a fixed number of nodes");
  }
  if (!inputs.train.front()->size()) {
    fixed["the number of ranks reading the stream"] = std::to_string(rank.group.size());
  }
  return record;
}

void continue_record(RunRecord& record, const Snapshot& start, const Rank& rank, const Model& model,
                     const FitPlan& plan, const InitialWeights& weights) {
  const RunRecord& before = start.record;
  FixedSettings old = before.settings;
  FixedSettings now = record.settings;
  if (record.batch_size && before.batch_size && record.batching.global != before.batching.global) {
    old["--batch-size"] = std::to_string(*before.batch_size);  // The flag that was changed.
    now["--batch-size"] = std::to_string(*record.batch_size);
  }
  std::vector<Change> changes = find_changes(old, now);
  for (const std::string& type : model.missing_callbacks(start.state)) {
    changes.push_back({"callbacks", "the callback " + type + " has left state, but is gone"});
  }
  if (const auto change = change_of_initial_weights(rank, weights, before.init_weights_sha256)) {
    changes.push_back(*change);
    record.hparams["init-weights"].json = json_line(weights.earlier_path);
  }
  if (const auto change = change_of_monitor(plan.checkpoints.retention.monitor, start);
      change && plan.checkpoints.needs_monitor) {
    changes.push_back(*change);
  }
  check_changes(changes, plan.accepted_changes, start.directory);

  record.init_weights_sha256 = before.init_weights_sha256;
  record.samples_per_second = before.samples_per_second;
  if (record.started_from.empty()) record.started_from = before.started_from;
}

}  // namespace lockstep
