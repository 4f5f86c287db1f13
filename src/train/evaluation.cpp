#include "train/evaluation.h"

#include <lockstep/error.h>
#include <lockstep/module.h>

#include "engine/data/seeding.h"
#include "engine/data/upload.h"
#include "train/resume/tensor_io.h"
#include "train/step/autocast.h"
#include "train/step/mode_guard.h"

namespace lockstep {
namespace {

using detail::Context;
using detail::Hook;

constexpr const char* kPrediction = "prediction";
// Ranks go at their own pace, so a round's number says which set, step and micro-batch it is.
constexpr std::int64_t kMostSteps = std::int64_t{1} << 28U;
constexpr std::int64_t kMostRounds = std::int64_t{1} << 16U;

struct Pass {
  const char* phase;
  const char* flag;
  BatchLimit limit;
  std::function<void(const Batch&)> step;
  std::optional<std::int64_t> at_most{};  ///< Batches, on top of `limit`.
};

std::optional<std::int64_t> batches_of(const Source& source, const BatchLimit& limit,
                                       const Batching& batching, const char* flag) {
  const auto size = size_of(source);
  return limit_batches(limit, size ? std::optional(batching.batches_in(*size)) : std::nullopt,
                       flag);
}

/// This rank's share of one source; false if it was interrupted.
bool visit(Context& context, const Pass& pass, const Sources& data, int index,
           const Batching& batching) {
  Source& source = *data.all()[index];
  FeedOptions options = context.feed_options(batching);
  options.batch_limit = batches_of(source, pass.limit, batching, pass.flag);
  if (pass.at_most)
    options.batch_limit = std::min(*pass.at_most, options.batch_limit.value_or(*pass.at_most));
  const auto feed = open_feed_on(context.device, source, options);
  for (std::int64_t step = 0; feed->has_more(); ++step) {
    if (!context.sanity_checking &&
        (context.group.link().stop_hinted() || context.session.interruptions().pending())) {
      return false;
    }
    feed->begin_step();
    while (true) {
      context.enter(pass.phase);
      std::optional<MicroBatch> micro = feed->next();
      if (!micro) break;
      micro->batch.dataloader_idx = index;
      seed_global_generator({context.seed, kSeedEvaluation, index, step, micro->slot});
      context.recorder.set_batch(&micro->batch, data.all().size() > 1);
      context.collective_scheduler.begin_round((index * kMostSteps + step) * kMostRounds +
                                               micro->round);
      const Autocast precision(context.device, context.options.precision);
      pass.step(micro->batch);
      context.recorder.set_batch(nullptr);
    }
    if (!context.progress) continue;
    const auto done = static_cast<double>((step + 1) * batching.batches_per_step);
    context.progress->show_validation(
        options.batch_limit
            ? std::optional(std::min(1.0, done / static_cast<double>(*options.batch_limit)))
            : std::nullopt);
  }
  return true;
}

/// Collective; false if any rank was interrupted.
bool visit_all(Context& context, const Pass& pass, const Sources& data, const Batching& batching) {
  bool whole = true;
  for (int index = 0; whole && index < std::ssize(data.all()); ++index) {
    whole = visit(context, pass, data, index, batching);
  }
  context.collective_scheduler.drain();
  return context.group.link().first_nonempty(pass.phase, whole ? "" : "interrupted").empty();
}

/// Eval mode and no gradients, with log and collect going to a fresh record.
class EvaluationScope {
 public:
  explicit EvaluationScope(Context& context) : recorder_(context.recorder) {
    mode_.add(*context.module);
    recorder_.set_scope(Recorder::Scope::kEvaluation);
  }
  EvaluationScope(const EvaluationScope&) = delete;
  EvaluationScope& operator=(const EvaluationScope&) = delete;
  ~EvaluationScope() {
    recorder_.forget_evaluation();
    recorder_.hide_collected();
    recorder_.set_scope(Recorder::Scope::kClosed);
  }

 private:
  Recorder& recorder_;
  EvalModeGuard mode_;
  c10::NoGradGuard no_grad_;
};

struct PassHooks {
  Hook epoch_start;
  Hook epoch_end;
  Hook end;
};

std::optional<Metrics> measure(Context& context, const Pass& pass, const PassHooks& hooks,
                               const Sources& data, const Batching& batching) {
  Recorder& recorder = context.recorder;
  const auto merged = [&] { return context.merged(recorder.evaluation.metrics).values(); };
  Metrics metrics;
  {
    const EvaluationScope scope(context);
    context.call(hooks.epoch_start);
    if (!visit_all(context, pass, data, batching)) return std::nullopt;
    recorder.show_collected(recorder.evaluation, context.group);
    context.scores.post(merged());  // So that the hook can build on what the steps logged.
    context.call(hooks.epoch_end);
    metrics = merged();
  }
  if (context.sanity_checking) {
    context.scores.post(metrics);
  } else {
    context.publish(metrics);
  }
  context.call(hooks.end);
  return metrics;
}

std::optional<Metrics> validate(Context& context, const Sources& data, const Batching& batching,
                                std::optional<std::int64_t> at_most) {
  return measure(context,
                 {.phase = "validation",
                  .flag = "limit-val-batches",
                  .limit = context.options.limit_val_batches,
                  .step = [&](const Batch& batch) { context.module->validation_step(batch); },
                  .at_most = at_most},
                 {LOCKSTEP_HOOK(on_validation_epoch_start), LOCKSTEP_HOOK(on_validation_epoch_end),
                  LOCKSTEP_HOOK(on_validation_end)},
                 data, batching);
}

}  // namespace

bool has_batches(const Sources& data, const BatchLimit& limit, const Batching& batching,
                 const char* flag) {
  return std::ranges::count_if(data.all(), [&](const std::shared_ptr<Source>& source) {
           return batches_of(*source, limit, batching, flag) != 0;
         }) > 0;
}

std::optional<Metrics> run_validation(Context& context, const Sources& data,
                                      const Batching& batching) {
  return validate(context, data, batching, std::nullopt);
}

void run_sanity_check(Context& context, const Sources& data, const Batching& batching) {
  const std::int64_t batches = context.options.num_sanity_val_steps;
  if (batches == 0) return;
  const LatestMetrics before = context.scores;
  context.sanity_checking = true;
  validate(context, data, batching, batches < 0 ? std::nullopt : std::optional(batches));
  context.sanity_checking = false;
  context.scores = before;
}

std::optional<Metrics> run_test(Context& context, const Sources& data, const Batching& batching) {
  return measure(context,
                 {.phase = "testing",
                  .flag = "limit-test-batches",
                  .limit = context.options.limit_test_batches,
                  .step = [&](const Batch& batch) { context.module->test_step(batch); }},
                 {LOCKSTEP_HOOK(on_test_epoch_start), LOCKSTEP_HOOK(on_test_epoch_end),
                  LOCKSTEP_HOOK(on_test_end)},
                 data, batching);
}

std::optional<at::Tensor> run_prediction(Context& context, const Sources& data,
                                         const Batching& batching) {
  const EvaluationScope scope(context);
  Collector rows;
  const Pass pass{.phase = kPrediction,
                  .flag = "limit-predict-batches",
                  .limit = context.options.limit_predict_batches,
                  .step = [&](const Batch& batch) {
                    rows.add(kPrediction, context.module->predict_step(batch), batch.indices);
                  }};
  if (!visit_all(context, pass, data, batching)) return std::nullopt;
  const NamedTensors all = rows.gather(context.group);
  return all.empty() ? at::empty({0}) : with_prefix(all, "values/").at(kPrediction);
}

}  // namespace lockstep
