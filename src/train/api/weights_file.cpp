#include "train/api/weights_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/weights.h>
#include <torch/nn/module.h>

#include "base/console.h"
#include "base/text.h"
#include "run/weights/safetensors.h"
#include "run/weights/weights.h"
#include "train/resume/model_state.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

NamedTensors state_of_module(const torch::nn::Module& module) {
  NamedTensors state;
  for (const auto& entry : module.named_parameters()) state[entry.key()] = entry.value();
  for (const auto& entry : module.named_buffers()) state[entry.key()] = entry.value();
  return state;
}

/// safetensors cannot hold one tensor under two names, so its writers keep one of a tied pair.
void fill_in_tied(const NamedTensors& state, HostTensors& found) {
  std::map<const c10::TensorImpl*, HostTensor> given;
  for (const auto& [name, tensor] : state) {
    if (found.contains(name)) given[tensor.unsafeGetTensorImpl()] = found.at(name);
  }
  for (const auto& [name, tensor] : state) {
    const auto twin = given.find(tensor.unsafeGetTensorImpl());
    if (twin != given.end()) found.try_emplace(name, twin->second);
  }
}

LoadReport load_into(const NamedTensors& state, HostTensors tensors, const Path& source,
                     const LoadOptions& options) {
  const TensorShapes shapes = shapes_of(state);
  HostTensors found = unwrap_names(
      rename_weights(std::move(tensors), options.strip_prefix, options.add_prefix), shapes);
  fill_in_tied(state, found);
  const WeightMatch match = match_weights(shapes, found);
  if (!match.exact() && (options.strict || match.fitting == 0)) {
    throw UsageError(
        fmt::format("{} does not fit the model:\n{}", source.string(), match.describe()),
        match.remedy());
  }
  for (const std::string& name : match.unexpected) found.erase(name);
  for (const std::string& name : match.misshapen) found.erase(name);
  assign_state(state, from_host(found));
  return {match.missing, match.unexpected, match.misshapen};
}

void warn_of_names(const char* what, std::vector<std::string> names) {
  constexpr std::size_t kShown = 8;
  if (names.size() > kShown) {
    names[kShown - 1] = fmt::format("and {} more", names.size() - kShown + 1);
    names.resize(kShown);
  }
  if (!names.empty()) console::warn(fmt::format("{}: {}", what, join(names, ", ")));
}

}  // namespace

LoadReport load_weights(torch::nn::Module& module, const std::filesystem::path& source,
                        const LoadOptions& options) {
  return load_into(state_of_module(module), read_weights(source).tensors, source, options);
}

void save_weights(const torch::nn::Module& module, const std::filesystem::path& file) {
  write_safetensors(file, {to_host(state_of_module(module)), {{"format", "pt"}}});
}

std::string load_initial_weights(const NamedTensors& state, const TrainerOptions& options) {
  const HostTensors tensors = read_weights(options.init_weights).tensors;
  const LoadReport report =
      load_into(state, tensors, options.init_weights,
                {options.init_weights_strip_prefix, options.init_weights_add_prefix,
                 options.init_weights_strict});
  console::info("starting from the weights in " + options.init_weights.string());
  warn_of_names("not in the file, so left as initialised", report.missing);
  warn_of_names("of another shape in the file, so left as initialised", report.misshapen);
  warn_of_names("not in the model, so not loaded", report.unexpected);
  return weights_sha256(tensors);
}

std::string hash_of_weights_in(const Path& source) {
  try {
    return weights_sha256(read_weights(source).tensors);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace lockstep
