#pragma once

namespace lockstep {

/// The stored values that are black and white in images of more than 8 bits. The default is each
/// file's full scale, such as 0 to 65535, or 0 to 1 for floats. 8-bit images are not affected.
struct ValueRange {
  double black = 0;
  double white = 0;

  [[nodiscard]] bool is_full_scale() const { return black == 0 && white == 0; }
  bool operator==(const ValueRange&) const = default;
};

}  // namespace lockstep
