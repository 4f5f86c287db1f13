#pragma once
#include <functional>
#include <vector>

#include "base/os/files.h"

namespace at {
class Tensor;
}

namespace lockstep {

class TrainingStep;

/// What a model's steps and hooks may ask of the fit that runs them. The public calls of the same
/// names, in trainer.h and module.h, say what each does.
class FitControls {
 public:
  [[nodiscard]] virtual std::vector<double> learning_rates() const = 0;
  virtual void request_stop() = 0;
  virtual void cancel_stop() = 0;
  virtual void save_checkpoint(const Path& path) = 0;
  virtual void with_whole_parameters(const std::function<void()>& body) = 0;
  virtual void set_loss_weight(double weight) = 0;
  virtual void manual_backward(int optimizer, const at::Tensor& loss, bool retain_graph) = 0;
  virtual void manual_step(int optimizer) = 0;

  // For guest models. All ranks make the first two calls alike, and they take effect at once.
  virtual void set_stop(bool stops) = 0;
  /// From kTrainBatchEnd.
  virtual void validate_now() = 0;
  [[nodiscard]] virtual TrainingStep& step() = 0;

 protected:
  ~FitControls() = default;
};

}  // namespace lockstep
