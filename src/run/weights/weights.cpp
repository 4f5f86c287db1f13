#include "run/weights/weights.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include "base/text.h"
#include "run/checkpoints/catalog.h"
#include "run/checkpoints/manifest.h"
#include "run/files/layout.h"
#include "run/files/summary.h"
#include "run/weights/safetensors.h"
#include "run/weights/shards.h"
#include "run/weights/torch_file.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

/// A header's length, which is below 2^32, and then the header's first brace.
bool starts_as_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv;
}

/// Says what a file that starts like this is, and what to do about it.
[[noreturn]] void refuse_foreign(const Path& path, std::string_view start) {
  const auto refusal = [&](std::string_view what, const std::string& remedy) {
    return UsageError(fmt::format("cannot read weights from {}: it is {}", path.string(), what),
                      remedy);
  };
  if (start.empty()) throw refusal("empty", "copy, download or save it again");
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  if (start.starts_with("version https://git-lfs")) {
    throw refusal("a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository");
  }
  if (trim(start).starts_with('<')) {
    throw refusal("an HTML or XML page, as a failed download leaves",
                  "download it again from the file's own address, logged in if need be");
  }
  if (trim(start).starts_with('{')) {
    throw refusal("JSON, and no index of shards", "give the weights file itself");
  }
  const bool pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  const bool tar = start.size() >= 262 && start.substr(257, 5) == "ustar";
  if (pickle || (tar && start.find("sys_info") != std::string_view::npos)) {
    throw refusal("a bare pickle, as torch.save wrote before PyTorch 1.6",
                  "in Python: torch.save(torch.load(PATH, map_location='cpu'), 'weights.pt')");
  }
  if (tar || start.starts_with("\x1f\x8b") || start.starts_with("\x28\xb5\x2f\xfd") ||
      start.starts_with("\xfd\x37zXZ") || start.starts_with("BZh")) {
    throw refusal("a compressed file or a tar archive", "unpack it first");
  }
  throw refusal("neither safetensors nor a torch.save archive",
                "check that it is the file you meant; convert other formats to safetensors");
}

Weights from_one_file(const Path& path) {
  const InputFile file(path);
  const std::string start = file.read(512);
  const bool safetensors = starts_as_safetensors(start);
  if (!safetensors && !start.starts_with("PK\3\4")) refuse_foreign(path, start);
  const auto bytes = [&] { return std::make_shared<const std::string>(file.read(file.size())); };
  Weights weights = safetensors ? Weights{.file = decode_safetensors(bytes(), path.string()),
                                          .format = "safetensors"}
                                : read_torch_file(path);
  weights.source = path;
  return weights;
}

Weights from_shards(const Shards& shards, const Path& source) {
  const auto refusal = [&](const std::string& problem) {
    return UsageError(fmt::format("the shards of {} do not agree: {}", source.string(), problem),
                      "copy, download or save all of the model's files again");
  };
  Weights whole{.source = source};
  for (const Path& path : shards.files) {
    Weights shard = from_one_file(path);
    whole.format = shard.format;
    whole.file.metadata.merge(shard.file.metadata);
    whole.skipped.insert(whole.skipped.end(), shard.skipped.begin(), shard.skipped.end());
    for (auto& [name, tensor] : shard.file.tensors) {
      const auto listed = shards.index.find(name);
      if (listed != shards.index.end() && listed->second != path) continue;
      if (!whole.file.tensors.emplace(name, std::move(tensor)).second) {
        throw refusal(fmt::format("two of them hold '{}'", printable(name)));
      }
    }
  }
  for (const auto& [name, path] : shards.index) {
    if (whole.file.tensors.contains(name)) continue;
    throw refusal(fmt::format("{} lacks '{}'", printable(path.string()), printable(name)));
  }
  return whole;
}

Weights from_file(const Path& path) {
  const std::string start = InputFile(path).read(512);
  const bool is_json = !starts_as_safetensors(start) && trim(start).starts_with('{');
  const auto shards = is_json ? read_shard_index(path) : shards_beside(path);
  return shards ? from_shards(*shards, path) : from_one_file(path);
}

Weights from_checkpoint(StoredCheckpoint stored) {
  Checkpoint& checkpoint = stored.checkpoint;
  return {.file = {.tensors = std::move(checkpoint.files.at("model")),
                   .metadata = metadata_in(checkpoint.trainer_json)},
          .format = "checkpoint",
          .source = std::move(stored.directory),
          .step = checkpoint.step,
          .epoch = checkpoint.epoch,
          .trainer_json = std::move(checkpoint.trainer_json)};
}

Weights from_directory(const Path& run) {
  const std::vector<CatalogEntry> entries = list_checkpoints(checkpoints_of(run));
  const bool has_model = is_taken(run / model_file_name);
  if (!has_model && entries.empty()) {
    if (const auto file = weights_in_folder(run)) return from_file(*file);
    throw UsageError(fmt::format("the directory {} holds no {} and no checkpoint", run.string(),
                                 model_file_name),
                     "give a weights file, a checkpoint, or the directory of a run that has saved");
  }
  // A run that was extended and then stopped still has the model of its earlier end.
  const RunSummary summary = read_summary(run).value_or(RunSummary{});
  const bool finished = summary.status == "finished";
  if (!entries.empty() && (!has_model || !finished || summary.step < entries.back().step)) {
    return from_checkpoint(read_checkpoint(run));
  }
  Weights weights = from_file(run / model_file_name);
  if (finished) {
    weights.step = summary.step;
    weights.epoch = summary.epoch;
  }
  if (!entries.empty()) {
    if (const auto& manifest = entries.back().manifest)
      weights.trainer_json = manifest->trainer_json;
  }
  return weights;
}

}  // namespace

Weights open_weights(const Path& path) {
  std::error_code unreachable;  // Opening it as a file will say why.
  if (!std::filesystem::is_directory(path, unreachable)) return from_file(path);
  return is_checkpoint(path) ? from_checkpoint(read_checkpoint(path)) : from_directory(path);
}

TensorFile read_weights(const Path& path) { return open_weights(path).file; }

}  // namespace lockstep
