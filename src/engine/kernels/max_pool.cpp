// Max pooling in either layout, one image at a time while it is in the cache.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/max_pool2d_with_indices_backward_cpu_dispatch.h>
#include <ATen/ops/max_pool2d_with_indices_cpu_dispatch.h>
#include <torch/library.h>

#include "engine/kernels/loops.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/staged_images.h"

namespace lockstep::kernels {
namespace {

constexpr std::int64_t kLeastPooledChannels = 16;
constexpr std::int64_t kMostThreadsAnImage = 2;
constexpr std::int64_t kMostPooledPixels = 1 << 24;  // Which a float counts exactly.

struct PoolSettings {
  at::IntArrayRef window, stride, padding, dilation;
  bool ceil_mode;
};

std::optional<Windows> windows_if_suited(const at::Tensor& input, PoolSettings how) {
  if (how.stride.empty()) how.stride = how.window;
  const auto is_pair = [](at::IntArrayRef values) {
    return values.size() == 1 || values.size() == 2;
  };
  if (!(is_channels_last(input) || is_planar(input)) || input.size(1) < kLeastPooledChannels ||
      how.ceil_mode || input.size(2) * input.size(3) > kMostPooledPixels ||
      !std::ranges::all_of(std::array{how.window, how.stride, how.padding, how.dilation},
                           is_pair)) {
    return std::nullopt;
  }
  // Threads take whole images, where LibTorch has work for all of them.
  if (kMostThreadsAnImage * input.size(0) < at::get_num_threads()) return std::nullopt;
  std::array<Axis, 2> axes{};
  for (std::size_t i = 0; i < 2; ++i) {
    const auto of = [&](at::IntArrayRef values) { return values[i % values.size()]; };
    const std::int64_t size = input.sizes()[2 + i];
    const std::int64_t room = size + 2 * of(how.padding) - of(how.window);
    if (room < 0 || of(how.dilation) != 1 || of(how.stride) < 1 || of(how.window) < 1 ||
        of(how.padding) < 0 || 2 * of(how.padding) > of(how.window)) {
      return std::nullopt;
    }
    axes[i] = {size, room / of(how.stride) + 1, of(how.window), of(how.stride), of(how.padding)};
  }
  return Windows{axes[0], axes[1], input.size(1), input.scalar_type() == at::kBFloat16};
}

std::array<std::int64_t, 4> pooled_shape(const Windows& windows, const at::Tensor& input) {
  return {input.size(0), windows.channels, windows.y.output, windows.x.output};
}

std::tuple<at::Tensor, at::Tensor> pool_floats(const Windows& windows, const at::Tensor& input) {
  const auto format = input.suggest_memory_format();
  const at::Tensor output = at::empty(pooled_shape(windows, input), at::kFloat, format);
  const at::Tensor where = at::empty(output.sizes(), at::kLong, format);
  const bool is_turned = format != at::MemoryFormat::ChannelsLast;
  const Index pixels = windows.y.output * windows.x.output;
  const Index size = pixels * windows.channels;
  for_each_share(input.size(0), [&](const Share& share) {
    StagedImages inputs(input, 1);
    const StagedImages outputs(output, 1);
    const Index stride = inputs.stride();
    const Scratch places(pixels * stride);
    const Scratch planar_places(size);
    for (Index image = share.begin; image < share.end; ++image) {
      wide_loops()->max_pool(windows.y, windows.x, stride, inputs.read(image, 1),
                             outputs.place(image), places.data());
      outputs.write(image, 1);
      Index* const to = where.data_ptr<Index>() + image * size;
      if (is_turned) {
        wide_loops()->transpose_out(places.data(), {pixels, windows.channels, stride},
                                    {planar_places.data(), pixels});
        wide_loops()->widen(planar_places.data(), size, to);
      }
      for (Index i = 0; !is_turned && i < pixels; ++i) {
        wide_loops()->widen(places.data() + i * stride, windows.channels,
                            to + i * windows.channels);
      }
    }
  });
  return {output, where};
}

at::Tensor unpool_planar(const at::Tensor& gradient, const at::Tensor& input,
                         const at::Tensor& where) {
  const at::Tensor of_input = empty_floats(input.sizes());
  const Index pixels_in = input.size(2) * input.size(3);
  const Index pixels_out = where.size(2) * where.size(3);
  for_each_run(input.size(0) * input.size(1), pixels_in, [&](const Share& planes) {
    const float* from = gradient.const_data_ptr<float>() + planes.begin * pixels_out;
    const Index* place = where.const_data_ptr<Index>() + planes.begin * pixels_out;
    float* to = of_input.data_ptr<float>() + planes.begin * pixels_in;
    for (Index plane = planes.begin; plane < planes.end; ++plane, to += pixels_in) {
      std::fill_n(to, pixels_in, 0.0F);
      for (Index i = 0; i < pixels_out; ++i, ++place, ++from) {
        if (*place >= 0) to[*place] += *from;
      }
    }
  });
  return of_input;
}

std::tuple<at::Tensor, at::Tensor> pool_forward(const at::Tensor& input, at::IntArrayRef window,
                                                at::IntArrayRef stride, at::IntArrayRef padding,
                                                at::IntArrayRef dilation, bool ceil_mode) {
  const auto windows = windows_if_suited(input, {window, stride, padding, dilation, ceil_mode});
  if (!windows) {
    return at::cpu::max_pool2d_with_indices(input, window, stride, padding, dilation, ceil_mode);
  }
  if (is_floats(input) && wide_loops() != nullptr) return pool_floats(*windows, input);
  const auto shape = pooled_shape(*windows, input);
  const at::Tensor output = at::empty(shape, input.options(), at::MemoryFormat::ChannelsLast);
  const at::Tensor where = at::empty(shape, at::kLong, at::MemoryFormat::ChannelsLast);
  for_each_index(input.size(0), [&](std::int64_t image) {
    max_pool_image(*windows, image, input.const_data_ptr(), output.data_ptr(),
                   where.data_ptr<std::int64_t>());
  });
  return {output, where};
}

at::Tensor pool_backward(const at::Tensor& gradient, const at::Tensor& input,
                         at::IntArrayRef window, at::IntArrayRef stride, at::IntArrayRef padding,
                         at::IntArrayRef dilation, bool ceil_mode, const at::Tensor& where) {
  const auto windows = windows_if_suited(input, {window, stride, padding, dilation, ceil_mode});
  if (!windows || gradient.dtype() != input.dtype() || gradient.sizes() != where.sizes() ||
      where.sizes() != at::IntArrayRef(pooled_shape(*windows, input))) {
    return at::cpu::max_pool2d_with_indices_backward(gradient, input, window, stride, padding,
                                                     dilation, ceil_mode, where);
  }
  if (is_planar(input)) return unpool_planar(gradient.contiguous(), input, where.contiguous());
  const at::Tensor dense = gradient.contiguous(at::MemoryFormat::ChannelsLast);
  const at::Tensor places = where.contiguous(at::MemoryFormat::ChannelsLast);
  at::Tensor of_input = at::empty_like(input, at::MemoryFormat::ChannelsLast);
  for_each_index(input.size(0), [&](std::int64_t image) {
    max_pool_image_backward(*windows, image, dense.const_data_ptr(),
                            places.const_data_ptr<std::int64_t>(), of_input.data_ptr());
  });
  return of_input;
}

}  // namespace

void add_max_pool(torch::Library& cpu) {
  cpu.impl("max_pool2d_with_indices", TORCH_FN(pool_forward));
  cpu.impl("max_pool2d_with_indices_backward", TORCH_FN(pool_backward));
}

}  // namespace lockstep::kernels
