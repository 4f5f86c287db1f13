#pragma once
#include <lockstep/data.h>

#include <map>
#include <string>
#include <vector>

/// A model's tensors and modes, as checkpoints hold them.
namespace lockstep {

class HookRunner;
class Model;
struct Snapshot;

/// Parameters and buffers by name: the tensors themselves, not copies.
[[nodiscard]] NamedTensors state_of(const Model& model);
[[nodiscard]] std::map<std::string, std::vector<std::int64_t>> shapes_of(const NamedTensors& state);
/// Copies `tensors` into those of `state` that have the same names. Requires that they fit.
void assign_state(const NamedTensors& state, const NamedTensors& tensors);

[[nodiscard]] std::vector<std::string> trainable_names(const Model& model);
/// Changes with any tensor's name, shape or type: "6 tensors, 235146 values (layout 1f0c2a)".
[[nodiscard]] std::string describe_layout(const Model& model);

/// Sets the model's tensors and gives it its state. Throws UsageError if they do not fit.
void load_model(Model& model, HookRunner& hooks, const Snapshot& snapshot);

/// Which parameters are frozen and which submodules are in eval mode, as hooks have left them.
[[nodiscard]] NamedTensors save_modes(const Model& model);
void load_modes(Model& model, const NamedTensors& state);

}  // namespace lockstep
