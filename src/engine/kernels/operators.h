#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

#include "engine/kernels/loops.h"

namespace torch {
class Library;
}

/// What the files of this layer share.
namespace lockstep::kernels {

using Maybe = std::optional<at::Tensor>;

void add_matmul(torch::Library& cpu);
void add_convolution(torch::Library& cpu);
void add_batch_norm(torch::Library& cpu);
void add_max_pool(torch::Library& cpu);

[[nodiscard]] inline bool is_given(const Maybe& tensor) { return tensor && tensor->defined(); }

/// A batch of float32 or bfloat16 images.
[[nodiscard]] inline bool is_images(const at::Tensor& images) {
  return images.dim() == 4 && images.numel() > 0 && images.is_cpu() &&
         (images.scalar_type() == at::kFloat || images.scalar_type() == at::kBFloat16);
}

/// Such a batch, with the channels of each pixel side by side.
[[nodiscard]] inline bool is_channels_last(const at::Tensor& images) {
  return is_images(images) && images.suggest_memory_format() == at::MemoryFormat::ChannelsLast &&
         images.is_contiguous(at::MemoryFormat::ChannelsLast);
}

[[nodiscard]] inline at::Tensor empty_images(at::IntArrayRef sizes, at::ScalarType type) {
  return at::empty(sizes, type, at::MemoryFormat::ChannelsLast);
}

/// Channels-last images in parts that depend on the shape alone, so that sums over them do not
/// depend on the number of threads.
class PixelParts {
 public:
  explicit PixelParts(const at::Tensor& images)
      : channels(images.size(1)),
        pixels(images.numel() / channels),
        count((pixels + kPixelsAPart - 1) / kPixelsAPart),
        is_bfloat16_(images.scalar_type() == at::kBFloat16) {}

  [[nodiscard]] Pixels operator[](std::int64_t part) const {
    const std::int64_t first = part * kPixelsAPart;
    return {first, std::min(kPixelsAPart, pixels - first), channels, is_bfloat16_};
  }

  std::int64_t channels;
  std::int64_t pixels;
  std::int64_t count;

 private:
  static constexpr std::int64_t kPixelsAPart = 2048;
  bool is_bfloat16_;
};

/// Whether the processor has no arithmetic in this 16-bit type. LibTorch's products are then many
/// times slower than widening to float32, which sums in the same precision.
[[nodiscard]] bool is_emulated(at::ScalarType type);

/// Calls `body` for 0 to `count` - 1, on LibTorch's threads.
void for_each_index(std::int64_t count, const std::function<void(std::int64_t)>& body);

/// One thread's run of items.
struct Share {
  std::int64_t number;
  std::int64_t begin;
  std::int64_t end;
};
[[nodiscard]] std::int64_t count_shares(std::int64_t items);
/// Whether so many items keep all threads about equally busy.
[[nodiscard]] bool shares_evenly(std::int64_t items);
void for_each_share(std::int64_t items, const std::function<void(const Share&)>& body);

}  // namespace lockstep::kernels
