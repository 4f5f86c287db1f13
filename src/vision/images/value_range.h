#pragma once
#include <lockstep/value_range.h>

#include <optional>
#include <vector>

#include "base/os/files.h"
#include "vision/images/deep_pixels.h"

/// Which values of deep images, those of more than 8 bits, are black and white. One range serves a
/// whole set, so that one image stays brighter than another.
namespace lockstep::vision {

/// Which values one image uses.
struct ValueSummary {
  float full_scale = 0;  ///< Its format's white; 0 for an 8-bit image, which has no other field.
  float least = 0;
  float low = 0;   ///< The 1st percentile.
  float high = 0;  ///< The 99th.
  float most = 0;
};

/// Nothing for a file that cannot be decoded or holds no number. Reads only the start of most 8-bit
/// files. Throws Error if the file system fails.
[[nodiscard]] std::optional<ValueSummary> summarise_values(const Path& file);

/// The full scale if the images use a fair part of it; otherwise the part that they use. Does not
/// depend on their order.
[[nodiscard]] ValueRange choose_range(const std::vector<ValueSummary>& images);

/// Maps black to 0 and white to 255. Values beyond them are compressed, not cut off, so that a
/// bright spot keeps its rank and a hot pixel does not swamp its image. Missing values become 0.
void apply_range(DeepPixels& pixels, double black, double white);

}  // namespace lockstep::vision
