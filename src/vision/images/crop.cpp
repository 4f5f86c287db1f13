#include "vision/images/crop.h"

#include <algorithm>
#include <cmath>

namespace lockstep::vision {
namespace {

constexpr double kWidestRatio = 4.0 / 3;
constexpr int kAttempts = 10;

Crop random_area(double width, double height, double side, double min_area,
                 const Uniform& uniform) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area = width * height * std::lerp(min_area, 1.0, uniform());
    const double ratio = std::pow(kWidestRatio, 2 * uniform() - 1);
    const double across = std::nearbyint(std::sqrt(area * ratio));
    const double down = std::nearbyint(std::sqrt(area / ratio));
    if (across < 1 || across > width || down < 1 || down > height) continue;
    const double left = std::floor(uniform() * (width - across + 1));
    const double top = std::floor(uniform() * (height - down + 1));
    return {{left, across, side}, {top, down, side}};
  }
  const double across = std::min(width, std::nearbyint(height * kWidestRatio));
  const double down = std::min(height, std::nearbyint(width * kWidestRatio));
  return {{std::floor((width - across) / 2), across, side},
          {std::floor((height - down) / 2), down, side}};
}

}  // namespace

Crop random_crop(Size image, int side, double min_area, const Uniform& uniform) {
  Crop crop = random_area(image.width, image.height, side, min_area, uniform);
  crop.flip = uniform() < 0.5;
  return crop;
}

Crop centre_crop(Size image, int side, double fraction) {
  const double shorter = std::min(image.width, image.height);
  const auto span = [&](double length) {
    const double resized = std::floor(std::floor(side / fraction) * length / shorter);
    return Span{0, length, resized, std::nearbyint((resized - side) / 2)};
  };
  return {span(image.width), span(image.height)};
}

int reduction_for(const Crop& crop, int most) {
  const double shrink = std::min(crop.x.length / crop.x.resized, crop.y.length / crop.y.resized);
  int reduction = most;
  while (reduction > 1 && shrink < 2 * reduction) reduction /= 2;
  return reduction;
}

}  // namespace lockstep::vision
