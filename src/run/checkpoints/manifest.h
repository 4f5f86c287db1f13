#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

#include "run/io/file_io.h"

namespace lockstep {

inline constexpr std::int64_t checkpoint_format_version = 1;
inline constexpr const char* manifest_name = "manifest.json";
inline constexpr const char* model_file_name = "model.safetensors";
inline constexpr std::size_t max_manifest_bytes = std::size_t{64} << 20U;

/// What a checkpoint's manifest.json says. docs/checkpoint-format.md has the format.
struct Manifest {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t revision = 0;  ///< Of two checkpoints of one step, the later has the higher.
  bool for_requeue = false;
  bool is_interim = false;
  std::string monitor;
  std::optional<double> score;              ///< Finite.
  std::map<std::string, FileDigest> files;  ///< By file name; the model's is among them.
  std::string trainer_json = "{}";
};

/// A manifest of a later format, which is no damage.
struct NewerFormat : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws Malformed for a manifest that `decode_manifest` would not read back.
[[nodiscard]] std::string encode_manifest(const Manifest& manifest);

/// Throws NewerFormat, or Malformed if any byte differs from what was written.
[[nodiscard]] Manifest decode_manifest(std::string_view text);

/// Whether this is NAME.safetensors, with a NAME of letters, digits, '_', '-' and inner dots.
[[nodiscard]] bool is_tensor_file_name(std::string_view name);

/// The module's metadata in a Trainer's record.
[[nodiscard]] std::map<std::string, std::string> metadata_in(const std::string& trainer_json);

/// A metric in a Trainer's record, if the record's own step was validated and the value is finite.
[[nodiscard]] std::optional<double> metric_measured_in(const std::string& trainer_json,
                                                       const std::string& name);

}  // namespace lockstep
