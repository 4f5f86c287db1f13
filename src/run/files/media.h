#pragma once
#include <lockstep/logger.h>

#include <string_view>
#include <vector>

#include "base/os/files.h"

/// The images and texts that a run has logged, as media/NAME/step-N.png or .txt.
namespace lockstep {

inline constexpr std::int64_t kLargestMediaSide = 8192;
inline constexpr std::size_t kMostMediaBytes = std::size_t{512} << 20U;

/// Throws UsageError for a name that cannot be stored, and Error.
LoggedMedia write_media(const Path& run_dir, LoggedMedia media, std::string_view bytes);
/// By name, and then by step.
[[nodiscard]] std::vector<LoggedMedia> list_media(const Path& run_dir);
/// Removes those from that step on.
void drop_media(const Path& run_dir, std::int64_t first_step);

/// `pixels` are rows of bytes, with 1, 3 or 4 channels.
[[nodiscard]] std::string encode_png(std::string_view pixels, std::int64_t height,
                                     std::int64_t width);
/// The height and the width of what `encode_png` made.
[[nodiscard]] std::pair<std::int64_t, std::int64_t> size_of_png(std::string_view png);

}  // namespace lockstep
