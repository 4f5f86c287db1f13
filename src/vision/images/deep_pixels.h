#pragma once
#include <cstddef>
#include <memory>
#include <span>

#include "vision/images/pixels.h"

namespace lockstep::vision {

/// A whole image of more than 8 bits a value: grey, or red, green and blue. It starts
/// uninitialised.
class DeepPixels {
 public:
  DeepPixels(Size size, int channels)
      : size_(size),
        channels_(channels),
        values_(std::make_unique_for_overwrite<float[]>(value_count())) {}

  [[nodiscard]] Size size() const { return size_; }
  [[nodiscard]] int channels() const { return channels_; }
  [[nodiscard]] std::ptrdiff_t stride() const { return std::ptrdiff_t{channels_} * size_.width; }
  [[nodiscard]] std::span<float> values() { return {values_.get(), value_count()}; }
  [[nodiscard]] std::span<const float> values() const { return {values_.get(), value_count()}; }
  [[nodiscard]] float* at(int x, int y) { return values_.get() + offset(x, y); }
  [[nodiscard]] const float* at(int x, int y) const { return values_.get() + offset(x, y); }

 private:
  [[nodiscard]] std::size_t value_count() const { return stride() * size_.height; }
  [[nodiscard]] std::ptrdiff_t offset(int x, int y) const {
    return y * stride() + std::ptrdiff_t{channels_} * x;
  }

  Size size_;
  int channels_;
  std::unique_ptr<float[]> values_;
};

}  // namespace lockstep::vision
