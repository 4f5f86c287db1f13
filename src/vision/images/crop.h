#pragma once
#include <functional>

#include "vision/images/pixels.h"

namespace lockstep::vision {

/// Along one axis: `length` pixels from `begin` are resized to `resized`, and the result is taken
/// from there, leaving out the first `skipped`.
struct Span {
  double begin = 0;
  double length = 0;
  double resized = 0;
  double skipped = 0;
  bool operator==(const Span&) const = default;
};

/// Which part of an upright image becomes the result.
struct Crop {
  Span x;
  Span y;
  bool flip = false;  ///< Left to right.
};

/// Draws from [0, 1).
using Uniform = std::function<double()>;

/// torchvision's RandomResizedCrop(side, scale=(min_area, 1)), then RandomHorizontalFlip. Stored
/// runs depend on the order of its draws.
[[nodiscard]] Crop random_crop(Size image, int side, double min_area, const Uniform& uniform);

/// torchvision's Resize(floor(side / fraction)), then CenterCrop(side). Requires 0 < fraction <= 1.
[[nodiscard]] Crop centre_crop(Size image, int side, double fraction);

/// The largest power of two, up to `most`, that the image can be shrunk by while decoding. It
/// leaves resizing at least a factor of two, whose filter then hides the decoder's cruder one.
[[nodiscard]] int reduction_for(const Crop& crop, int most);

}  // namespace lockstep::vision
