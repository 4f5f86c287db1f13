#include "train/resume/model_state.h"

#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/state.h>

#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "run/weights/weights.h"
#include "train/hook_runner.h"
#include "train/model.h"
#include "train/resume/snapshot.h"
#include "train/resume/tensor_io.h"

namespace lockstep {

NamedTensors state_of(const Model& model) {
  if (auto own = model.state_dict()) return *std::move(own);
  NamedTensors state;
  for (const auto& [name, tensor] : model.named_parameters()) state[name] = tensor;
  for (const auto& [name, tensor] : model.named_buffers()) state[name] = tensor;
  return state;
}

std::map<std::string, std::vector<std::int64_t>> shapes_of(const NamedTensors& state) {
  std::map<std::string, std::vector<std::int64_t>> shapes;
  for (const auto& [name, tensor] : state) shapes[name] = tensor.sizes().vec();
  return shapes;
}

void assign_state(const NamedTensors& state, const NamedTensors& tensors) {
  const c10::NoGradGuard no_grad;
  for (const auto& [name, target] : state) {
    if (const auto found = tensors.find(name); found != tensors.end()) target.copy_(found->second);
  }
}

std::vector<std::string> trainable_names(const Model& model) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : model.named_parameters()) {
    if (tensor.requires_grad()) names.push_back(name);
  }
  return names;
}

std::string describe_layout(const Model& model) {
  const NamedTensors state = state_of(model);
  Sha256 hash;
  std::int64_t values = 0;
  for (const auto& [name, tensor] : state) {
    hash.update(fmt::format("{} {}", name, static_cast<int>(tensor.scalar_type())));
    for (const std::int64_t size : tensor.sizes()) hash.update(fmt::format(" {}", size));
    values += tensor.numel();
  }
  return fmt::format("{} tensors, {} values (layout {})", state.size(), values,
                     hash.hex().substr(0, 6));
}

void load_model(Model& model, HookRunner& hooks, const Snapshot& snapshot) {
  const NamedTensors state = state_of(model);
  if (const WeightMatch match = match_weights(shapes_of(state), to_host(snapshot.model));
      !match.exact()) {
    throw UsageError(
        fmt::format("{} is of another model:\n{}", snapshot.directory.string(), match.describe()),
        "build the model as it was built then");
  }
  assign_state(state, snapshot.model);
  hooks.load_state(snapshot.state);
}

NamedTensors save_modes(const Model& model) {
  std::vector<std::string> frozen;
  for (const auto& [name, tensor] : model.named_parameters()) {
    if (!tensor.requires_grad()) frozen.push_back(name);
  }
  std::vector<std::string> evaluating;
  for (const auto& [name, training] : model.modes()) {
    if (!training && !name.empty()) evaluating.push_back(name);
  }
  State state;
  state.set("modes/frozen", join(frozen, "\n"));
  state.set("modes/eval", join(evaluating, "\n"));
  return state.tensors();
}

void load_modes(Model& model, const NamedTensors& state) {
  const auto names = [&](const char* key) {
    const auto lines = split(State(with_prefix(state, "modes/")).text(key), '\n');
    return std::set(lines.begin(), lines.end());
  };
  const auto frozen = names("frozen");
  for (const auto& [name, tensor] : model.named_parameters()) {
    if (tensor.requires_grad() == frozen.contains(name))
      tensor.set_requires_grad(!tensor.requires_grad());
  }
  const auto evaluating = names("eval");
  Modes modes = model.modes();
  std::erase_if(modes, [](const auto& mode) { return mode.first.empty(); });
  for (auto& [name, training] : modes) training = !evaluating.contains(name);
  model.set_modes(modes);
}

}  // namespace lockstep
