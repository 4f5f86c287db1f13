#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>

namespace lockstep::vision {

struct Size {
  int width = 0;
  int height = 0;
  bool operator==(const Size&) const = default;
};

struct Rect {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
  bool operator==(const Rect&) const = default;
};

/// The size of an image decoded at 1 / `reduction` of its scale.
[[nodiscard]] constexpr Size reduced(Size size, int reduction) {
  return {(size.width + reduction - 1) / reduction, (size.height + reduction - 1) / reduction};
}

/// A rectangle of an image as 8-bit red, green and blue, addressed in the whole image's
/// coordinates. It starts uninitialised. Four bytes may be read at any pixel.
class Pixels {
 public:
  explicit Pixels(Rect area)
      : area_(area), bytes_(std::make_unique_for_overwrite<std::uint8_t[]>(byte_count() + 1)) {
    bytes_[byte_count()] = 0;
  }
  explicit Pixels(Size size) : Pixels(Rect{0, 0, size.width, size.height}) {}

  [[nodiscard]] const Rect& area() const { return area_; }
  [[nodiscard]] std::ptrdiff_t stride() const { return std::ptrdiff_t{3} * area_.width; }
  [[nodiscard]] std::ptrdiff_t byte_count() const { return stride() * area_.height; }
  [[nodiscard]] std::uint8_t* at(int x, int y) { return bytes_.get() + offset(x, y); }
  [[nodiscard]] const std::uint8_t* at(int x, int y) const { return bytes_.get() + offset(x, y); }

 private:
  [[nodiscard]] std::ptrdiff_t offset(int x, int y) const {
    return (y - area_.y) * stride() + std::ptrdiff_t{3} * (x - area_.x);
  }

  Rect area_;
  std::unique_ptr<std::uint8_t[]> bytes_;
};

}  // namespace lockstep::vision
