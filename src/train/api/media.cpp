#include "run/files/media.h"

#include <lockstep/error.h>
#include <lockstep/hooks.h>

#include <cmath>

#include "base/secrets.h"
#include "run/files/csv.h"
#include "train/api/trainer_call.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostTextBytes = std::size_t{1} << 20U;

/// From [N, C, H, W] to one image of [H, W, C], about as wide as it is high.
at::Tensor as_grid(const at::Tensor& images, std::int64_t columns) {
  const std::int64_t rows = divide_up(images.size(0), columns);
  const std::int64_t channels = images.size(1);
  const at::Tensor cells =
      images.new_zeros({rows * columns, channels, images.size(2), images.size(3)});
  cells.narrow(0, 0, images.size(0)).copy_(images);
  return cells.unflatten(0, {rows, columns})
      .permute({0, 3, 1, 4, 2})
      .reshape({rows * images.size(2), -1, channels})
      .contiguous();
}

std::string png_of(const std::string& name, const at::Tensor& given) {
  const auto refuse = [&](const std::string& problem, const char* remedy) {
    return UsageError(c10::str("log_image(\"", name, "\") was given ", problem), remedy);
  };
  if (!given.defined()) throw refuse("an undefined tensor", "give it an image");
  at::Tensor images = given.detach().cpu();
  while (images.dim() >= 2 && images.dim() < 4) images = images.unsqueeze(0);
  if (images.dim() != 4 || images.numel() == 0 || images.size(1) == 2 || images.size(1) > 4) {
    throw refuse(c10::str("the shape ", given.sizes()),
                 "give [H, W], [C, H, W] or [N, C, H, W], with 1, 3 or 4 channels");
  }
  if (!images.is_floating_point() && images.scalar_type() != at::kByte &&
      images.scalar_type() != at::kBool) {
    throw refuse(c10::str("values of type ", images.scalar_type()),
                 "give bytes, booleans, or reals from 0 to 1");
  }
  const auto columns = static_cast<std::int64_t>(std::ceil(std::sqrt(images.size(0))));
  if (columns * std::max(images.size(2), images.size(3)) > kLargestMediaSide) {
    throw refuse(c10::str("more than ", kLargestMediaSide, " pixels on a side"),
                 "give fewer or smaller images");
  }
  if (images.scalar_type() != at::kByte)
    images = images.to(at::kFloat).nan_to_num().clamp(0, 1).mul(255).round().to(at::kByte);
  const at::Tensor grid = as_grid(images, columns);
  return encode_png({static_cast<const char*>(grid.const_data_ptr()), grid.nbytes()}, grid.size(0),
                    grid.size(1));
}

}  // namespace

void Hooks::log_image(const std::string& name, const at::Tensor& image) {
  running_call().log_media(name, true, [&] { return png_of(name, image); });
}

void Hooks::log_text(const std::string& name, const std::string& text) {
  running_call().log_media(name, false, [&] {
    if (text.size() <= kMostTextBytes) return redact_message(csv::readable(text));
    throw UsageError(c10::str("log_text(\"", name, "\") was given more than 1 MiB"),
                     "log a part of it");
  });
}

}  // namespace lockstep
