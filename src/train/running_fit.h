#pragma once
#include "train/fit_controls.h"
#include "train/step/training_step.h"

namespace lockstep {

/// Gives a model the controls of a fit, for as long as this lives.
class RunningFit final : public FitControls {
 public:
  RunningFit(const Rank& rank, Model& model, Position& position, TrainingStep& step,
             Requests& requests)
      : rank_(rank), model_(model), position_(position), step_(step), requests_(requests) {
    model.set_controls(this);
  }
  RunningFit(const RunningFit&) = delete;
  RunningFit& operator=(const RunningFit&) = delete;
  ~RunningFit() { model_.set_controls(nullptr); }

  [[nodiscard]] std::vector<double> learning_rates() const override {
    return step_.optimizers().learning_rates();
  }
  void request_stop() override { requests_.finish_early(); }
  void cancel_stop() override;
  void save_checkpoint(const Path& path) override { requests_.save(path); }
  void with_whole_parameters(const std::function<void()>& body) override;
  void set_loss_weight(double weight) override { step_.set_loss_weight(weight); }
  void manual_backward(int optimizer, const at::Tensor& loss, bool retain_graph) override {
    step_.manual_backward(optimizer, loss, retain_graph);
  }
  void manual_step(int optimizer) override { step_.manual_step(optimizer); }
  void set_stop(bool stops) override { position_.stop_requested = stops; }
  void validate_now() override { position_.validation_due = true; }
  [[nodiscard]] TrainingStep& step() override { return step_; }

 private:
  const Rank& rank_;
  Model& model_;
  Position& position_;
  TrainingStep& step_;
  Requests& requests_;
};

}  // namespace lockstep
