#pragma once
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/files.h"

/// A model in several files, as Hugging Face's libraries save one: model-00001-of-00002.safetensors
/// and its like, with an index in JSON that says which tensor is where. Each call throws
/// UsageError.
namespace lockstep {

struct Shards {
  std::vector<Path> files{};            ///< All are there.
  std::map<std::string, Path> index{};  ///< By tensor name. Empty if there is no index.
};

/// Nothing if the JSON in `file` is no index.
[[nodiscard]] std::optional<Shards> read_shard_index(const Path& file);

/// All shards of the model; nothing if `file` is not named as a shard.
[[nodiscard]] std::optional<Shards> shards_beside(const Path& file);

/// The index, the first shard or the pytorch_model.bin of a model's folder, if it has one.
[[nodiscard]] std::optional<Path> weights_in_folder(const Path& folder);

}  // namespace lockstep
