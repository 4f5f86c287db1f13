#include "train/evaluator.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "run/terminal/progress.h"
#include "train/metrics/metric_log.h"
#include "train/model.h"
#include "train/resume/tensor_io.h"
#include "train/runtime/interruption.h"
#include "train/step/autocast.h"

namespace lockstep {
namespace {

constexpr const char* kPrediction = "prediction";
constexpr const char* kValidationLimit = "limit-val-batches";
// Ranks go at their own pace, so a round's number says which set, step and micro-batch it is.
constexpr std::int64_t kMostSteps = std::int64_t{1} << 28U;
constexpr std::int64_t kMostRounds = std::int64_t{1} << 16U;

std::optional<std::int64_t> batches_of(const DataSource& source, const BatchLimit& limit,
                                       const Batching& batching, const char* flag) {
  const auto size = source.size();
  return limit_batches(limit, size ? std::optional(batching.batches_in(*size)) : std::nullopt,
                       flag);
}

/// Eval mode and no gradients, with log and collect going to a fresh record.
class EvaluationScope {
 public:
  EvaluationScope(Model& model, Recorder& recorder)
      : model_(model), recorder_(recorder), modes_(model.is_guest() ? Modes{} : model.modes()) {
    if (!model.is_guest()) model.set_modes({{"", false}});
    recorder.set_scope(Recorder::Scope::kEvaluation);
  }
  EvaluationScope(const EvaluationScope&) = delete;
  EvaluationScope& operator=(const EvaluationScope&) = delete;
  ~EvaluationScope() {
    recorder_.forget_evaluation();
    recorder_.hide_collected();
    recorder_.set_scope(Recorder::Scope::kClosed);
    if (!modes_.empty()) model_.set_modes(modes_);
  }

 private:
  Model& model_;
  Recorder& recorder_;
  Modes modes_;
  c10::NoGradGuard no_grad_;
};

}  // namespace

struct Evaluator::Pass {
  Stage stage;
  const char* phase;
  const char* flag;
  BatchLimit limit;
  std::optional<std::int64_t> at_most{};  ///< Batches, on top of `limit`.
  Collector* predictions = nullptr;
};

FeedOptions feed_options(const Rank& rank, const LoaderPlan& loaders, const Batching& batching) {
  return {.batching = batching,
          .rank = rank.group.rank(),
          .world_size = rank.group.size(),
          .seed = rank.seed,
          .generators = rank.generators,
          .workers = loaders.workers,
          .prefetch_factor = loaders.prefetch_factor,
          .on_progress = [&link = rank.link()] { link.note_progress(); }};
}

Evaluator::Evaluator(const Rank& rank, Model& model, const EvaluationPlan& plan,
                     PhaseTracker& phases, HookRunner& hooks, MetricLog& log,
                     const InterruptionWatch& interruptions, ProgressBar* progress)
    : rank_(rank),
      model_(model),
      plan_(plan),
      phases_(phases),
      hooks_(hooks),
      log_(log),
      interruptions_(interruptions),
      progress_(progress) {}

bool Evaluator::must_stop() const {
  return plan_.is_interruptible && !is_sanity_checking_ &&
         (rank_.link().stop_hinted() || interruptions_.pending());
}

/// This rank's share of one source; false if it was interrupted.
bool Evaluator::visit(const Pass& pass, const DataSources& data, int index,
                      const Batching& batching) {
  FeedOptions options = feed_options(rank_, plan_.loaders, batching);
  options.batch_limit = batches_of(*data[index], pass.limit, batching, pass.flag);
  if (pass.at_most) {
    options.batch_limit = std::min(*pass.at_most, options.batch_limit.value_or(*pass.at_most));
  }
  const auto feed = data[index]->open(options);
  for (std::int64_t step = 0; feed->has_more(); ++step) {
    if (must_stop()) return false;
    feed->begin_step();
    while (true) {
      phases_.enter(pass.phase);
      std::optional<MicroBatch> micro = feed->next();
      if (!micro) break;
      if (must_stop()) return false;
      rank_.generators.seed({rank_.seed, kSeedEvaluation, index, step, micro->slot});
      log_.recorder().set_batch(&micro->indices, index, data.size() > 1);
      rank_.collectives.begin_round((index * kMostSteps + step) * kMostRounds + micro->round);
      const Autocast precision(rank_.device, plan_.precision);
      const at::Tensor rows = model_.evaluation_step(pass.stage, *micro, index);
      if (pass.predictions != nullptr && !model_.is_guest())
        pass.predictions->add(kPrediction, rows, micro->indices);
      log_.recorder().set_batch(nullptr);
    }
    if (progress_ == nullptr) continue;
    const auto done = static_cast<double>((step + 1) * batching.batches_per_step);
    progress_->show_validation(
        options.batch_limit
            ? std::optional(std::min(1.0, done / static_cast<double>(*options.batch_limit)))
            : std::nullopt);
  }
  return true;
}

/// Collective; false if any rank was interrupted.
bool Evaluator::visit_all(const Pass& pass, const DataSources& data, const Batching& batching) {
  bool whole = true;
  for (int index = 0; whole && index < std::ssize(data); ++index) {
    whole = visit(pass, data, index, batching);
  }
  rank_.collectives.drain();
  return rank_.link().first_nonempty(pass.phase, whole ? "" : "interrupted").empty();
}

std::optional<Metrics> Evaluator::measure(const Pass& pass, const DataSources& data,
                                          const Batching& batching) {
  const bool is_test = pass.stage == Stage::kTest;
  Recorder& recorder = log_.recorder();
  const auto merged = [&] { return log_.merged(recorder.evaluation.metrics).values(); };
  Metrics metrics;
  {
    const EvaluationScope scope(model_, recorder);
    hooks_.call(is_test ? Hook::kTestEpochStart : Hook::kValidationEpochStart);
    if (!visit_all(pass, data, batching)) return std::nullopt;
    recorder.show_collected(recorder.evaluation, rank_.group);
    log_.latest().post(merged());  // So that the hook can build on what the steps logged.
    hooks_.call(is_test ? Hook::kTestEpochEnd : Hook::kValidationEpochEnd);
    metrics = merged();
  }
  if (is_sanity_checking_) {
    log_.latest().post(metrics);
  } else {
    log_.publish(metrics);
  }
  hooks_.call(is_test ? Hook::kTestEnd : Hook::kValidationEnd);
  return metrics;
}

Evaluator::Pass Evaluator::validation_pass() const {
  return {Stage::kValidate, "validation", kValidationLimit, plan_.validation_batches};
}

bool Evaluator::has_validation(const DataSources& data, const Batching& batching) const {
  // Counted to the end, so that the limit is checked against every source.
  return std::ranges::count_if(data, [&](const auto& source) {
           return batches_of(*source, plan_.validation_batches, batching, kValidationLimit) != 0;
         }) > 0;
}

std::optional<Metrics> Evaluator::validate(const DataSources& data, const Batching& batching) {
  return measure(validation_pass(), data, batching);
}

void Evaluator::sanity_check(const DataSources& data, const Batching& batching) {
  if (plan_.sanity_batches == 0) return;
  Pass pass = validation_pass();
  if (plan_.sanity_batches > 0) pass.at_most = plan_.sanity_batches;
  const LatestMetrics before = log_.latest();
  is_sanity_checking_ = true;
  measure(pass, data, batching);
  is_sanity_checking_ = false;
  log_.latest() = before;
}

std::optional<Metrics> Evaluator::test(const DataSources& data, const Batching& batching) {
  return measure({Stage::kTest, "testing", "limit-test-batches", plan_.test_batches}, data,
                 batching);
}

std::optional<at::Tensor> Evaluator::predict(const DataSources& data, const Batching& batching) {
  const EvaluationScope scope(model_, log_.recorder());
  Collector rows;
  const Pass pass{.stage = Stage::kPredict,
                  .phase = kPrediction,
                  .flag = "limit-predict-batches",
                  .limit = plan_.prediction_batches,
                  .predictions = &rows};
  if (!visit_all(pass, data, batching)) return std::nullopt;
  const NamedTensors all = rows.gather(rank_.group);
  return all.empty() ? at::empty({0}) : with_prefix(all, "values/").at(kPrediction);
}

}  // namespace lockstep
