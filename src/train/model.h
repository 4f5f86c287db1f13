#pragma once
#include <lockstep/data.h>
#include <lockstep/optim.h>
#include <lockstep/sharded.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/data/feed.h"
#include "engine/optim/named_parameters.h"
#include "train/hook.h"

namespace lockstep {

class FitControls;

/// Whether each submodule is in training mode, by name and parents first. The model's own name is
/// "".
using Modes = std::vector<std::pair<std::string, bool>>;

/// A submodule that may call batch norm. Any of the tensors may be undefined.
struct NormLayer {
  std::string name;
  at::Tensor running_mean;
  at::Tensor weight;
  at::Tensor batches_tracked;
};

/// The blocks that fsdp divides, and which parameters are each one's alone.
struct Blocks {
  std::vector<detail::ShardedBlock*> wrappers;
  std::map<const void*, int> block_of;  ///< By TensorImpl. The innermost wrapper counts.
};

struct OptimizerConfig {
  std::vector<Optimization> optimizers;  ///< Several only if `is_manual`. A guest gives none.
  bool is_manual = false;
  std::optional<WeightAveragingOptions> averaging{};
};

inline constexpr const char* kGuestOptimizer = "optimizer/";

/// All that the loops know of a model, with its callbacks. Only the training thread calls it.
class Model {
 public:
  virtual ~Model() = default;

  /// A guest belongs to another framework, and keeps that one's ways. It has its own optimizers,
  /// switches its own modes, restores itself from a checkpoint and is not validated at the end. Its
  /// feed gives all ranks the same number of micro-batches, so its hooks may communicate.
  [[nodiscard]] virtual bool is_guest() const { return false; }

  // The tensors themselves, in the order in which they were registered.
  [[nodiscard]] virtual NamedParameters named_parameters() const = 0;
  [[nodiscard]] virtual NamedParameters named_buffers() const { return {}; }
  /// What checkpoints and the final model hold, if not just those two.
  [[nodiscard]] virtual std::optional<NamedTensors> state_dict() const { return std::nullopt; }
  /// By TensorImpl: those whose gradients are sparse, and must stay so.
  [[nodiscard]] virtual std::set<const void*> sparse_parameters() const { return {}; }
  /// Whether those two lists may have changed since this was last asked.
  [[nodiscard]] virtual bool has_new_tensors() { return false; }
  /// The buffers, if any has been replaced by another tensor since they were last listed.
  [[nodiscard]] virtual std::optional<std::vector<at::Tensor>> replaced_buffers() {
    return std::nullopt;
  }
  /// Tensors that share memory still do afterwards.
  virtual void move_to(at::Device device) = 0;

  [[nodiscard]] virtual Modes modes() const = 0;
  /// In order; each sets the submodules below it too. Unknown names are passed over.
  virtual void set_modes(const Modes& modes) = 0;
  [[nodiscard]] virtual std::vector<NormLayer> norm_layers() const { return {}; }
  /// Called by the batch norm operator: whether its caller is in eval mode only to get a single
  /// sample past its own check. If so, puts that layer back in training mode.
  virtual bool end_forced_eval() { return false; }
  [[nodiscard]] virtual Blocks sharded_blocks() const { return {}; }

  /// A table of its layers, for the terminal.
  [[nodiscard]] virtual std::string summary() const { return {}; }
  /// What travels with the weights.
  [[nodiscard]] virtual std::map<std::string, std::string> metadata() const { return {}; }

  /// Before a micro-batch's first training_step. False, alike on all ranks, ends the epoch there.
  virtual bool begin_batch(MicroBatch& /*micro*/) { return true; }
  /// After its backward pass. For a step's last, kTrainBatchEnd comes instead, after the update.
  virtual void end_batch(MicroBatch& /*micro*/) {}
  /// The mean loss; undefined to skip the batch.
  virtual at::Tensor training_step(MicroBatch& micro) = 0;
  /// For kPredict, one row for each sample. `source` tells which of several the batch is from.
  virtual at::Tensor evaluation_step(Stage stage, MicroBatch& micro, int source) = 0;
  virtual OptimizerConfig configure_optimizers() = 0;

  /// Runs the step's last micro-batch (on later calls, all of them) and the exchange, clips the
  /// gradients, and returns the mean loss of all ranks.
  using Closure = std::function<std::optional<double>()>;
  /// One automatic step. An override may run `closure` again if `reruns_closure`, and may change
  /// the weights itself in place of `update`, alike on all ranks.
  virtual void optimizer_step(const Closure& closure, const std::function<void()>& update) {
    closure();
    update();
  }
  /// If so, a step keeps its micro-batches in memory.
  [[nodiscard]] virtual bool reruns_closure() const { return false; }
  /// `usual` runs the loss's backward pass, scaled by `factor`, its share of the step.
  virtual void backward(const at::Tensor& /*loss*/, double /*factor*/,
                        const std::function<void()>& usual) {
    usual();
  }
  /// `usual` clips as the plan says.
  virtual void clip_gradients(const std::function<void()>& usual) { usual(); }

  virtual void call(Hook /*hook*/) {}
  /// Given for the length of a fit, and then null.
  virtual void set_controls(FitControls* /*controls*/) {}

  /// What a checkpoint holds of it besides parameters and buffers. A guest's optimizer state is
  /// here too, under kGuestOptimizer, and goes to the optimizer's file.
  [[nodiscard]] virtual NamedTensors save_state() { return {}; }
  virtual void load_state(const NamedTensors& /*state*/) {}
  /// The callbacks that have left something in `state` but are no longer there to take it.
  [[nodiscard]] virtual std::vector<std::string> missing_callbacks(
      const NamedTensors& /*state*/) const {
    return {};
  }
};

}  // namespace lockstep
