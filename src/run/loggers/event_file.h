#pragma once
#include <lockstep/logger.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

/// The records of TensorBoard's event files, as bytes. Times are Unix seconds.
namespace lockstep::tensorboard {

[[nodiscard]] std::uint32_t masked_crc(std::string_view bytes);

using Scalars = std::map<std::string, float>;

/// A file's first record.
[[nodiscard]] std::string version_record(double time);
/// Tells readers to drop the points that they hold from `step` on.
[[nodiscard]] std::string start_record(double time, std::int64_t step);
[[nodiscard]] std::string scalars_record(double time, std::int64_t step, const Scalars& scalars);
[[nodiscard]] std::string image_record(double time, std::int64_t step, const std::string& tag,
                                       std::string_view png,
                                       std::pair<std::int64_t, std::int64_t> height_and_width);
[[nodiscard]] std::string text_record(double time, std::int64_t step, const std::string& tag,
                                      std::string_view words);
[[nodiscard]] std::string hparams_record(double time, std::int64_t step,
                                         const Hyperparameters& values);

struct Record {
  std::string_view bytes{};
  std::int64_t step = 0;
  Scalars scalars{};
  bool has_hparams = false;
  bool has_media = false;
};

/// Takes the first record off `bytes`; nothing if it is torn or damaged.
[[nodiscard]] std::optional<Record> take_record(std::string_view& bytes);

}  // namespace lockstep::tensorboard
