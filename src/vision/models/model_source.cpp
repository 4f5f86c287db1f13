#include "vision/models/model_source.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <torch/nn/module.h>

#include "base/console.h"
#include "base/text.h"
#include "run/checkpoints/shipped_weights.h"
#include "run/weights/weights.h"
#include "vision/files/hub.h"
#include "vision/models/networks.h"

namespace lockstep::vision {
namespace {

constexpr std::string_view kLandmark = "layer4.0.downsample.0.weight";  // Every ResNet has one.
constexpr std::int64_t kMostClasses = 10'000'000;

bool names_a_file(const Path& name) {
  const std::string extension = to_lower(name.extension().string());
  return extension == ".safetensors" || extension == ".pt" || extension == ".pth" ||
         extension == ".bin" || extension == ".ckpt";
}

Path fetch_weights(const Hub& hub, const HubModel& model) {
  for (const char* const file : {"model.safetensors", "pytorch_model.bin"}) {
    if (const auto path = fetch_from_hub(hub, model, file)) return *path;
  }
  throw UsageError(model.repository + " has neither model.safetensors nor pytorch_model.bin",
                   "name a ResNet with torchvision's tensor names, as timm/resnet18.a1_in1k");
}

Path fetch_model(const HubModel& model) {
  const Hub hub = hub_from(current_environment());
  Path weights = fetch_weights(hub, model);
  try {
    (void)fetch_from_hub(hub, model, "config.json");  // It lands beside the weights.
  } catch (const Error& error) {                      // timm leaves only the weights in the cache.
    console::warn(fmt::format("using torchvision's preprocessing for {}: {}", model.repository,
                              error.what()));
  }
  return weights;
}

ModelSource describe_foreign(const Weights& weights) {
  const Path& path = weights.source;
  const HostTensors tensors = unwrap_names(weights.file.tensors);
  const auto landmark = std::ranges::find_if(
      tensors, [](const auto& entry) { return entry.first.ends_with(kLandmark); });
  if (landmark == tensors.end()) {
    throw UsageError(fmt::format("{} is neither from `lockstep train` nor a ResNet with "
                                 "torchvision's names: it has no {}",
                                 path.string(), kLandmark),
                     "`lockstep inspect` lists its names; --model-file trains other architectures");
  }
  ModelSource source{
      .path = path, .prefix = landmark->first.substr(0, landmark->first.size() - kLandmark.size())};
  source.card.architecture =
      guess_resnet([&](const std::string& name) { return tensors.contains(source.prefix + name); });
  const auto head = tensors.find(source.prefix + "fc.weight");
  const std::int64_t classes =
      head == tensors.end() || head->second.shape.empty() ? 1 : head->second.shape.front();
  source.card.classes = numbered_classes(std::clamp<std::int64_t>(classes, 1, kMostClasses));
  const Path config = weights.source.parent_path() / "config.json";
  if (std::error_code absent; exists(config, absent)) apply_timm_config(config, source.card);
  return source;
}

}  // namespace

ModelSource find_model(const std::string& name) {
  const auto on_hub = parse_hub_model(name);
  std::error_code absent;
  // "runs/tpyo" is a slip in a path, and is not sent to the hub.
  const bool local =
      !on_hub || std::filesystem::exists(name, absent) || names_a_file(name) ||
      (Path(name).parent_path() != "timm" && is_directory(Path(name).parent_path(), absent));
  const ShippedWeights shipped = shipped_weights(local ? Path(name) : fetch_model(*on_hub));
  const Weights& weights = shipped.weights;
  const Metadata& metadata = weights.file.metadata;
  ModelSource source =
      has_card(metadata)
          ? ModelSource{.path = weights.source,
                        .card = card_from_metadata(metadata, weights.source.string())}
          : describe_foreign(weights);
  source.which = shipped.describe();
  return source;
}

void load_model(torch::nn::Module& model, const ModelSource& source, Head head) {
  HostTensors found =
      unwrap_names(rename_weights(read_weights(source.path).tensors, source.prefix, ""));
  const auto passed_over = [&](const std::string& name) {
    return head == Head::kLeave && name.starts_with("fc.");
  };
  std::erase_if(found, [&](const auto& entry) { return passed_over(entry.first); });
  std::map<std::string, std::vector<std::int64_t>> wanted;
  std::vector<std::pair<at::Tensor, at::Tensor>> kept;
  for (const auto& tensors : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& entry : tensors) {
      if (passed_over(entry.key())) {
        kept.emplace_back(entry.value(), entry.value().detach().clone());
      } else {
        wanted[entry.key()] = entry.value().sizes().vec();
      }
    }
  }
  if (const WeightMatch match = match_weights(wanted, found); !match.exact()) {
    throw UsageError(fmt::format("{} does not fit a {} model:\n{}", source.path.string(),
                                 source.card.architecture, match.describe()),
                     "give whole weights of that very architecture");
  }
  load_weights(model, source.path, {.strip_prefix = source.prefix, .strict = false});
  const c10::NoGradGuard no_grad;
  for (const auto& [tensor, value] : kept) tensor.copy_(value);
}

}  // namespace lockstep::vision
