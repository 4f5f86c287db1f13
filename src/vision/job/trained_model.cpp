#include "vision/job/trained_model.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/trainer.h>

#include "base/console.h"
#include "run/checkpoints/catalog.h"
#include "run/files/layout.h"
#include "run/weights/safetensors.h"

namespace lockstep::vision {
namespace {

ModelSource find_usable_model(const NamedModel& model) {
  ModelSource source = find_model(model.name);
  const bool scripted = source.card.architecture == kTorchScript;
  if (scripted && model.script.empty()) {
    throw UsageError(model.name + " holds the weights of a TorchScript module, but not its code",
                     "give the --model-file that it was trained with");
  }
  if (!scripted && !model.script.empty()) {
    throw UsageError(
        fmt::format("{} is a {}, and needs no --model-file", model.name, source.card.architecture),
        "leave it out");
  }
  if (!source.which.empty())
    console::info(fmt::format("using {} ({})", source.path.string(), source.which));
  return source;
}

}  // namespace

bool NamedModel::is_of_timm() const {
  try {
    const Path file =
        std::filesystem::is_directory(name) ? Path(name) / run_file::kModel : Path(name);
    const auto manifest = newest_manifest(name);
    Metadata metadata =
        manifest ? metadata_in(manifest->trainer_json) : read_safetensors_metadata(file);
    return is_timm(metadata["architecture"]);
  } catch (const std::runtime_error&) {
    return false;  // Rank 0 will say why, if it matters.
  }
}

TrainedModel find_trained_model(const NamedModel& model, Trainer& trainer) {
  std::optional<ModelSource> source;
  if (trainer.is_global_zero()) source = find_usable_model(model);
  return {decode_card(trainer.broadcast(source ? encode_card(source->card) : "")), source};
}

}  // namespace lockstep::vision
