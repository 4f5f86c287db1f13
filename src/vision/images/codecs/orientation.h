#pragma once
#include <string_view>

#include "vision/images/pixels.h"

namespace lockstep::vision {

/// How to turn a stored image upright: swap its axes, then mirror the result.
struct Orientation {
  bool transpose = false;
  bool mirror_x = false;
  bool mirror_y = false;
  bool operator==(const Orientation&) const = default;

  /// From EXIF's and TIFF's codes 1 to 8. Any other means upright, as it does to viewers.
  [[nodiscard]] static Orientation from_code(unsigned code);
  /// From an EXIF block, with or without its "Exif\0\0" prefix, or else from an XMP packet. Either
  /// may be empty or damaged.
  [[nodiscard]] static Orientation from_metadata(std::string_view exif, std::string_view xmp);

  [[nodiscard]] Size upright(Size stored) const;
  /// Where `area` of the upright image lies in the stored one.
  [[nodiscard]] Rect stored_area(Rect area, Size stored) const;
  /// `area` of the upright image. `pixels` must cover its stored_area.
  [[nodiscard]] Pixels turn(const Pixels& pixels, Rect area, Size stored) const;
};

}  // namespace lockstep::vision
