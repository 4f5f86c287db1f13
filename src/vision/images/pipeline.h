#pragma once
#include <lockstep/value_range.h>

#include <cstdint>

#include "base/os/files.h"
#include "vision/images/cache.h"
#include "vision/images/resample.h"

namespace lockstep::vision {

struct PipelineOptions {
  bool augment = false;  ///< random_crop; otherwise centre_crop with `crop_fraction`.
  int side = 224;
  double crop_fraction = 1;
  Filter filter = Filter::kBilinear;
  Levels levels{};
  ValueRange value_range{};
  double min_crop_area = 0.08;
};

/// From image files to a network's input. Thread-safe.
class Pipeline {
 public:
  explicit Pipeline(const PipelineOptions& options, std::int64_t cache_bytes = 0)
      : options_(options), cache_(cache_bytes) {}

  /// Writes side x side RGB pixels to `out`. `index` stands for `file` in the cache.
  /// Throws UsageError, with the path and the reason, for a bad image.
  void load(const Path& file, std::int64_t index, const Uniform& uniform, float* out) const;
  /// The same before `levels` are applied. False for a deep image, which bytes cannot hold.
  [[nodiscard]] bool load_bytes(const Path& file, std::int64_t index, const Uniform& uniform,
                                std::uint8_t* out) const;
  [[nodiscard]] const Levels& levels() const { return options_.levels; }

 private:
  /// Returns whether the image went through 8 bits.
  bool render(const Path& file, std::int64_t index, const Uniform& uniform, const Levels& levels,
              float* out) const;

  PipelineOptions options_;
  mutable Cache cache_;
};

}  // namespace lockstep::vision
