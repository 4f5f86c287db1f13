#pragma once
#include <memory>
#include <vector>

#include "train/model.h"

namespace lockstep {

class Callback;
class Hooks;
class Module;
class SingleSampleNorms;

/// A C++ Module and its callbacks, as the loops see them.
class ModuleModel final : public Model {
 public:
  ModuleModel(Module& module, std::vector<std::shared_ptr<Callback>> callbacks);
  ~ModuleModel() override;

  [[nodiscard]] Module& module() const { return module_; }
  /// The callbacks, then the module.
  [[nodiscard]] const std::vector<Hooks*>& hook_targets() const { return hook_targets_; }
  /// Null outside a fit.
  [[nodiscard]] FitControls* controls() const { return controls_; }

  [[nodiscard]] NamedParameters named_parameters() const override;
  [[nodiscard]] NamedParameters named_buffers() const override;
  void move_to(at::Device device) override;
  [[nodiscard]] Modes modes() const override;
  void set_modes(const Modes& modes) override;
  [[nodiscard]] std::vector<NormLayer> norm_layers() const override;
  bool end_forced_eval() override;
  [[nodiscard]] Blocks sharded_blocks() const override;
  [[nodiscard]] std::string summary() const override;
  [[nodiscard]] std::map<std::string, std::string> metadata() const override;
  at::Tensor training_step(MicroBatch& micro) override;
  at::Tensor evaluation_step(Stage stage, MicroBatch& micro, int source) override;
  OptimizerConfig configure_optimizers() override;
  void call(Hook hook) override;
  void set_controls(FitControls* controls) override { controls_ = controls; }
  [[nodiscard]] NamedTensors save_state() override;
  void load_state(const NamedTensors& state) override;
  [[nodiscard]] std::vector<std::string> missing_callbacks(
      const NamedTensors& state) const override;

 private:
  Module& module_;
  std::vector<std::shared_ptr<Callback>> callbacks_;
  std::vector<Hooks*> hook_targets_;
  std::vector<std::string> state_prefixes_;                 // One for each target.
  std::unique_ptr<SingleSampleNorms> single_sample_norms_;  // From the first such batch.
  FitControls* controls_ = nullptr;
};

}  // namespace lockstep
