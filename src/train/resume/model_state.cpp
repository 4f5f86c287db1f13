#include "train/resume/model_state.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <torch/nn/module.h>

#include <set>

#include "base/hash.h"
#include "run/terminal/progress.h"
#include "run/weights/safetensors.h"
#include "run/weights/weights.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

/// "torch::nn::LinearImpl" as "Linear".
std::string short_type(const torch::nn::Module& module) {
  constexpr std::string_view kWrapper = "lockstep::Sharded<";
  std::string name =
      module.name().substr(module.name().starts_with(kWrapper) ? kWrapper.size() : 0);
  name = name.substr(0, name.find_first_of("<,"));
  if (const auto scope = name.rfind(':'); scope != std::string::npos) name.erase(0, scope + 1);
  if (name.ends_with("Impl")) name.resize(name.size() - 4);
  return name;
}

}  // namespace

NamedTensors state_of(const torch::nn::Module& module) {
  NamedTensors state;
  for (const auto& entry : module.named_parameters()) state[entry.key()] = entry.value();
  for (const auto& entry : module.named_buffers()) state[entry.key()] = entry.value();
  return state;
}

std::map<std::string, std::vector<std::int64_t>> shapes_of(const torch::nn::Module& module) {
  std::map<std::string, std::vector<std::int64_t>> shapes;
  for (const auto& [name, tensor] : state_of(module)) shapes[name] = tensor.sizes().vec();
  return shapes;
}

void move_to(torch::nn::Module& module, at::Device device) {
  std::vector<std::pair<at::Tensor, at::Tensor>> tied;
  std::map<const void*, at::Tensor> first_at;
  bool must_move = false;
  for (const auto& [name, tensor] : state_of(module)) {
    if (!tensor.defined() || tensor.numel() == 0) continue;
    must_move = must_move || tensor.device() != device;
    const auto [first, is_new] = first_at.try_emplace(tensor.data_ptr(), tensor);
    if (!is_new && tensor.is_set_to(first->second)) tied.emplace_back(tensor, first->second);
  }
  if (!must_move) return;
  module.to(device);
  for (const auto& [tensor, first] : tied) tensor.set_data(first.detach());
}

void assign_state(torch::nn::Module& module, const NamedTensors& tensors) {
  const c10::NoGradGuard no_grad;
  for (const auto& [name, target] : state_of(module)) {
    if (const auto found = tensors.find(name); found != tensors.end()) target.copy_(found->second);
  }
}

std::string describe_layout(const torch::nn::Module& module) {
  const NamedTensors state = state_of(module);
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

std::string summarize(const torch::nn::Module& module) {
  std::vector<LayerSummary> layers;
  std::set<const void*> counted;  // Tied weights count once.
  const auto add = [&](LayerSummary layer, const std::vector<at::Tensor>& parameters) {
    for (const at::Tensor& tensor : parameters) {
      if (!counted.insert(tensor.data_ptr()).second) continue;
      layer.parameters += tensor.numel();
      layer.trainable += tensor.requires_grad() ? tensor.numel() : 0;
    }
    layers.push_back(std::move(layer));
  };
  for (const auto& own : module.named_parameters(false))
    add({own.key(), "Parameter"}, {own.value()});
  for (const auto& child : module.named_children()) {
    add({child.key(), short_type(*child.value())}, child.value()->parameters());
  }
  return format_model_summary(layers);
}

LoadReport load_weights(torch::nn::Module& module, const std::filesystem::path& source,
                        const LoadOptions& options) {
  HostTensors found =
      rename_weights(read_weights(source).tensors, options.strip_prefix, options.add_prefix);
  const WeightMatch match = match_weights(shapes_of(module), found);
  if (!match.exact() && (options.strict || match.fitting == 0)) {
    throw UsageError(
        fmt::format("{} does not fit the model:\n{}", source.string(), match.describe()),
        match.remedy());
  }
  for (const std::string& name : match.unexpected) found.erase(name);
  for (const std::string& name : match.misshapen) found.erase(name);
  assign_state(module, from_host(found));
  return {match.missing, match.unexpected, match.misshapen};
}

void save_weights(const torch::nn::Module& module, const std::filesystem::path& file) {
  write_safetensors(file, {to_host(state_of(module)), {{"format", "pt"}}});
}

}  // namespace lockstep
