#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "run/weights/host_tensor.h"

namespace lockstep {

/// A model's weights, and what their source says about them.
struct Weights {
  TensorFile file;
  std::string format;  ///< "safetensors", "pt", "ckpt" (Lightning's) or "checkpoint" (ours).
  Path source;         ///< The file or the checkpoint directory that they came from.
  std::optional<std::int64_t> step;
  std::optional<std::int64_t> epoch;
  std::string trainer_json = "{}";   ///< As in Checkpoint.
  std::vector<std::string> skipped;  ///< Entries of a state dict that are not tensors.
};

/// Reads, by content and not by extension: safetensors; a torch.save archive that is or holds a
/// state dict; a model in shards of either, by its folder, its index or any shard; a checkpoint
/// directory; or a run directory (its latest weights).
/// Never runs pickled code. Throws UsageError, with a remedy, for anything else.
[[nodiscard]] Weights open_weights(const Path& path);

/// The tensors and metadata of `open_weights`.
[[nodiscard]] TensorFile read_weights(const Path& path);

/// Takes `strip_prefix` off the names that have it, then puts `add_prefix` before every name.
/// Throws UsageError if two names become one.
[[nodiscard]] HostTensors rename_weights(HostTensors tensors, const std::string& strip_prefix,
                                         const std::string& add_prefix);

using TensorShapes = std::map<std::string, std::vector<std::int64_t>>;

/// Takes out of each name what torch.compile, activation checkpointing and FSDP put into it, such
/// as `_orig_mod.`, unless the model has that very name.
[[nodiscard]] HostTensors unwrap_names(HostTensors tensors, const TensorShapes& model = {});

/// How a file's tensors fit a model. Each list is in name order.
struct WeightMatch {
  std::vector<std::string> missing;     ///< The model has them, and the file does not.
  std::vector<std::string> unexpected;  ///< The file has them, and the model does not.
  std::vector<std::string> misshapen;   ///< Both have them, in different shapes.
  std::vector<std::string> shapes;      ///< For each of `misshapen`, both shapes in words.
  std::size_t fitting = 0;              ///< How many tensors can be loaded.

  /// A renaming under which the file fits better.
  struct Renaming {
    std::string strip_prefix;
    std::string add_prefix;
    bool exact = false;
  };
  std::optional<Renaming> better;

  [[nodiscard]] bool exact() const;
  /// One indented line for each list that has names, with no final newline.
  [[nodiscard]] std::string describe() const;
  /// The --init-weights-* flags that would help.
  [[nodiscard]] std::string remedy() const;
};

/// Compares names and shapes; dtypes may differ. As in PyTorch, a batch norm's num_batches_tracked
/// may be missing; it may also be left over.
[[nodiscard]] WeightMatch match_weights(const TensorShapes& wanted_shapes,
                                        const HostTensors& found);

}  // namespace lockstep
