#include "vision/job/starting_point.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/json.h"
#include "options/values.h"
#include "run/checkpoints/catalog.h"
#include "run/files/layout.h"
#include "run/weights/safetensors.h"
#include "run/weights/weights.h"
#include "vision/models/timm.h"

namespace lockstep::vision {
namespace {

constexpr const char* kPretrainedFlag = "model-arch-pretrained";
constexpr const char* kPretrainedDigest = "pretrained-sha256";
constexpr const char* kModuleDigest = "model-file-sha256";

std::optional<ModelCard> card_if_any(const Metadata& metadata, const Path& origin) {
  if (!has_card(metadata)) return std::nullopt;
  return card_from_metadata(metadata, origin.string());
}

std::optional<ModelCard> card_of_init_weights(const Path& weights) {
  if (std::error_code absent; !exists(weights, absent)) return std::nullopt;
  try {
    return card_if_any(read_weights(weights).metadata, weights);
  } catch (const Error&) {
    return std::nullopt;  // The Trainer reports the fault when it loads them.
  }
}

std::string digest_of_weights(const ModelSource& source) {
  return weights_sha256(read_weights(source.path).tensors);
}

/// A resume loads no pretrained weights, so its record keeps naming those that the run began with.
/// If the file is still here, its digest is put forward for the Trainer to compare.
void identify_resumed_weights(const Job& job, const TrainerOptions& options,
                              const Manifest& manifest, StartingPoint& start) {
  const nlohmann::json record = parse_json_object(manifest.trainer_json, "the trainer's record");
  const auto keep = [&](const char* name) {
    const nlohmann::json& value = json_member(json_member(record, "hparams"), name);
    if (value.is_string()) start.identity[name] = value.get<std::string>();
    return value.is_string();
  };
  const bool has_digest = keep(kPretrainedDigest);
  const auto accepted = [&](const char* name) {
    return options::canonical_name(options.accept_change).find(name) != std::string::npos;
  };
  if (accepted(kPretrainedFlag) || accepted(kPretrainedDigest)) {
    keep(kPretrainedFlag);
  } else if (std::error_code absent;
             has_digest && std::filesystem::exists(job.pretrained(), absent)) {
    start.identity[kPretrainedDigest] = digest_of_weights(find_model(job.pretrained()));
  }
}

}  // namespace

std::optional<ModelSource> find_pretrained(const Job& job) {
  if (job.pretrained().empty() || job.is_of_timm()) return std::nullopt;  // timm loads its own.
  ModelSource source = find_model(job.pretrained());
  const std::string& found = source.card.architecture;
  if (!is_resnet(found) || job.model_arch.value_or(found) != found) {
    throw UsageError(fmt::format("{} holds the weights of {}, and not of {}", job.pretrained(),
                                 found, job.model_arch.value_or("a ResNet")),
                     is_resnet(found) ? "leave --model-arch out" : "load them with --init-weights");
  }
  return source;
}

StartingPoint find_starting_point(const Job& job, const TrainerOptions& options,
                                  const Path& run_dir) {
  StartingPoint start;
  if (!job.model_file.empty()) {
    const InputFile module(job.model_file);
    start.identity[kModuleDigest] = sha256_hex(module.read(module.size()));
  }
  for (const Path& source :
       {run_dir.empty() ? Path() : run_dir / run_file::kCheckpoints, options.ckpt_path}) {
    const auto manifest = newest_manifest(source);
    if (!manifest) continue;
    start.resumes = true;
    start.card = card_if_any(metadata_in(manifest->trainer_json), source);
    identify_resumed_weights(job, options, *manifest, start);
    return start;
  }
  start.pretrained = find_pretrained(job);
  if (start.pretrained) start.identity[kPretrainedDigest] = digest_of_weights(*start.pretrained);
  start.card =
      start.pretrained ? start.pretrained->card : card_of_init_weights(options.init_weights);
  if (!start.card && job.is_of_timm()) start.card = timm().describe(job.model_arch.value_or(""));
  return start;
}

}  // namespace lockstep::vision
