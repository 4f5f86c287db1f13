#pragma once
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

#include "engine/kernels/gemm.h"
#include "engine/kernels/loops.h"

namespace torch {
class Library;
}

/// What the files of this layer share.
namespace lockstep::kernels {

using Maybe = std::optional<at::Tensor>;
using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

void add_matmul(torch::Library& cpu);
void add_convolution(torch::Library& cpu);
void add_batch_norm(torch::Library& cpu);
void add_max_pool(torch::Library& cpu);
void add_attention(torch::Library& cpu);
void add_layer_norm(torch::Library& cpu);
void add_gelu(torch::Library& cpu);
void add_sum(torch::Library& cpu);

[[nodiscard]] inline bool is_given(const Maybe& tensor) { return tensor && tensor->defined(); }

/// Some float32 values in the CPU's memory.
[[nodiscard]] inline bool is_floats(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.numel() > 0;
}

[[nodiscard]] inline bool is_row(const at::Tensor& tensor, std::int64_t length) {
  return is_floats(tensor) && tensor.dim() == 1 && tensor.size(0) == length &&
         tensor.is_contiguous();
}

/// As at::empty, without a second trip through the dispatcher.
[[nodiscard]] inline at::Tensor empty_floats(at::IntArrayRef sizes) {
  return at::detail::empty_cpu(sizes, at::kFloat);
}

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

/// A float32 batch in PyTorch's default layout, on a processor that has our own vector loops.
[[nodiscard]] inline bool is_planar(const at::Tensor& images) {
  return wide_loops() != nullptr && is_images(images) && is_floats(images) &&
         images.is_contiguous() && !images.is_contiguous(at::MemoryFormat::ChannelsLast);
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
/// So few values that waking another thread costs more than it saves.
inline constexpr std::int64_t kFewValues = 1 << 16;
/// Calls `body` with the begin and end of runs of `count` items, each of `size` values. The runs
/// depend on those two alone, and so do sums over them.
void for_each_run(std::int64_t count, std::int64_t size,
                  const std::function<void(const Share&)>& body);
[[nodiscard]] std::int64_t count_runs(std::int64_t count, std::int64_t size);
void for_each_share(std::int64_t items, const std::function<void(const Share&)>& body);

}  // namespace lockstep::kernels
