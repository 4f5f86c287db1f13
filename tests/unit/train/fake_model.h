#pragma once
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>

#include "run/directory/run_directory.h"
#include "run/loggers/tracking_setup.h"
#include "train/fit_controls.h"
#include "train/fit_loop.h"
#include "train/metrics/metric_log.h"
#include "train/model.h"

/// A model and data with no torch::nn, Module or Batch in them, and a fit with no Trainer.
namespace lockstep::testing {

/// Sample i is the number sin(i). A batch is a plain vector of them.
class Numbers final : public DataSource {
 public:
  explicit Numbers(std::int64_t count) : count_(count) {}
  [[nodiscard]] std::optional<std::int64_t> size() const override { return count_; }
  [[nodiscard]] std::unique_ptr<Feed> open(const FeedOptions& options) override {
    return std::make_unique<InOrder>(count_, options);
  }

 private:
  class InOrder final : public Feed {
   public:
    InOrder(std::int64_t count, FeedOptions options)
        : count_(count), options_(std::move(options)), step_{0, options_.consumed} {}

    StepShape begin_step() override {
      step_ = {step_.end, std::min(count_, step_.end + options_.batching.global)};
      slots_ = options_.batching.slots_of(options_.rank, options_.world_size, step_.size());
      return {step_.size(), options_.batching.slot_count(step_.size())};
    }
    [[nodiscard]] std::optional<MicroBatch> next() override {
      if (slots_.empty()) return std::nullopt;
      const Slot slot = slots_.front();
      slots_.erase(slots_.begin());
      std::vector<std::int64_t> indices(slot.samples.size());
      std::iota(indices.begin(), indices.end(), step_.begin + slot.samples.begin);
      std::vector<double> values;
      values.reserve(indices.size());
      for (const std::int64_t index : indices) values.push_back(std::sin(index));
      return MicroBatch{values, indices, slot.number, slots_.empty(), slot.round};
    }
    [[nodiscard]] bool has_more() const override { return step_.end < count_; }

   private:
    std::int64_t count_;
    FeedOptions options_;
    Range step_;
    std::vector<Slot> slots_;
  };

  std::int64_t count_;
};

/// Learns the mean of its samples.
struct FakeModel : Model {
  [[nodiscard]] NamedParameters named_parameters() const override { return {{"mean", mean}}; }
  void move_to(at::Device /*device*/) override {}
  [[nodiscard]] Modes modes() const override { return {{"", training}}; }
  void set_modes(const Modes& modes) override {
    for (const auto& mode : modes) training = mode.second;
  }
  [[nodiscard]] at::Tensor errors(const MicroBatch& micro) const {
    return at::tensor(std::any_cast<const std::vector<double>&>(micro.contents)).sub(mean).square();
  }
  at::Tensor training_step(MicroBatch& micro) override { return errors(micro).mean(); }
  at::Tensor evaluation_step(Stage /*stage*/, MicroBatch& micro, int /*source*/) override {
    recorder->log("val_loss", errors(micro), {});
    recorder->log("samples", static_cast<double>(micro.size()), {.reduce = Reduce::kSum});
    return {};
  }
  OptimizerConfig configure_optimizers() override { return {{optimizer}}; }
  void call(Hook hook) override {
    if (on_hook) on_hook(hook);
  }
  void set_controls(FitControls* given) override { controls = given; }

  at::Tensor mean = at::zeros({1}, at::kDouble).requires_grad_();
  bool training = true;
  Optimization optimizer = SGD{.lr = 0.1, .momentum = 0.5};
  std::function<void(Hook)> on_hook;
  FitControls* controls = nullptr;
  Recorder* recorder = nullptr;
};

/// One rank's parts for a fit in `directory`. With an empty one, nothing is written.
struct FakeFit {
  FakeFit(Group& group, FakeModel& given, const Path& directory)
      : model(given),
        collectives(group),
        rank{.group = group,
             .collectives = collectives,
             .generators = generators,
             .device = at::kCPU},
        run(directory, group.rank(), group.size(), [] { return false; }),
        phases(group.link(), run, position),
        hooks(rank, model, phases, position),
        log(group, run),
        evaluator(rank, model, {}, phases, hooks, log, interruptions, nullptr) {
    run.configure({});
    model.recorder = &log.recorder();
  }

  FitOutcome fit() {
    return run_fit({rank, model, position, phases, hooks, log, evaluator, run, interruptions}, plan,
                   inputs);
  }
  /// As if the wall time were nearly up.
  void interrupt() { interruptions.note_duration(std::chrono::hours(2)); }

  FitPlan plan{.limits = {.max_epochs = 2}, .batches = {.global_batch_size = 4}};
  FitInputs inputs{.train = {std::make_shared<Numbers>(8)},
                   .validation = {std::make_shared<Numbers>(7)}};
  FakeModel& model;
  CollectiveScheduler collectives;
  GlobalGenerators generators;
  Rank rank;
  RunDirectory run;
  Position position;
  PhaseTracker phases;
  HookRunner hooks;
  MetricLog log;
  InterruptionWatch interruptions{std::nullopt, std::chrono::hours(1)};
  Evaluator evaluator;
};

}  // namespace lockstep::testing
