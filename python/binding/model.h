#pragma once
#include "binding/python.h"
#include "train/model.h"
#include "train/rank.h"

namespace lockstep::python {

/// A LightningModule and its callbacks, as the loops see them. It only passes calls on, to the
/// objects of lockstep/adapters, which must outlive it.
class PythonModel final : public Model {
 public:
  PythonModel(py::handle tensors, const Rank& rank) : tensors_(tensors), rank_(rank) {}
  ~PythonModel() override { offer_gathers(false); }

  py::handle training;    ///< During a fit.
  py::handle evaluation;  ///< The loop whose batches evaluation_step runs.
  bool is_manual = false;
  bool reruns = false;
  bool has_changed = false;  ///< Python sets it, for has_new_tensors.

  /// Null outside a fit.
  [[nodiscard]] FitControls* controls() const { return controls_; }
  /// While they are on offer, ranks that have run out of batches serve the others' all_gather.
  void offer_gathers(bool offers);

  [[nodiscard]] bool is_guest() const override { return true; }
  [[nodiscard]] NamedParameters named_parameters() const override;
  [[nodiscard]] NamedParameters named_buffers() const override;
  [[nodiscard]] std::optional<NamedTensors> state_dict() const override;
  [[nodiscard]] std::set<const void*> sparse_parameters() const override;
  [[nodiscard]] bool has_new_tensors() override { return std::exchange(has_changed, false); }
  [[nodiscard]] std::optional<std::vector<at::Tensor>> replaced_buffers() override;
  void move_to(at::Device /*device*/) override {}  // Lightning's Strategy does.
  [[nodiscard]] Modes modes() const override;
  void set_modes(const Modes& modes) override;
  [[nodiscard]] std::vector<NormLayer> norm_layers() const override;
  [[nodiscard]] Blocks sharded_blocks() const override;

  bool begin_batch(MicroBatch& micro) override;
  void end_batch(MicroBatch& micro) override;
  at::Tensor training_step(MicroBatch& micro) override;
  at::Tensor evaluation_step(Stage stage, MicroBatch& micro, int source) override;
  OptimizerConfig configure_optimizers() override { return {.is_manual = is_manual}; }
  void optimizer_step(const Closure& closure, const std::function<void()>& update) override;
  [[nodiscard]] bool reruns_closure() const override { return reruns; }
  void backward(const at::Tensor& loss, double factor, const std::function<void()>& usual) override;

  void call(Hook hook) override;
  void set_controls(FitControls* controls) override { controls_ = controls; }
  [[nodiscard]] NamedTensors save_state() override;
  void load_state(const NamedTensors& state) override;

 private:
  py::handle tensors_;
  const Rank& rank_;
  FitControls* controls_ = nullptr;
};

}  // namespace lockstep::python
