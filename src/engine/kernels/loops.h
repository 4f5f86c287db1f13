#pragma once
#include <cstdint>

#include "engine/kernels/axis.h"

/// Vectorised loops over channels-last images, of float32 or bfloat16. They need no LibTorch, and
/// each does one thread's part.
namespace lockstep::kernels {

/// `count` pixels of `channels` elements, from pixel `first` of each array that a loop is given.
struct Pixels {
  std::int64_t first;
  std::int64_t count;
  std::int64_t channels;
  bool is_bfloat16;
};

/// Each channel's mean, and its sum of squared distances from that.
void channel_moments(const Pixels& pixels, const void* x, double* mean, double* squares);

/// Each channel's sum of `gradient`, and of `gradient` * (x - `mean`).
void channel_sums(const Pixels& pixels, const void* gradient, const void* x, const float* mean,
                  double* sum, double* product);

/// By channel: out = (x - centre) * scale + shift, plus other * other_scale if there is an `other`.
struct Affine {
  const float* centre;
  const float* scale;
  const float* shift;
  const float* other_scale = nullptr;
};
void channel_affine(const Pixels& pixels, const Affine& affine, const void* x, const void* other,
                    void* out);

struct Windows {
  Axis y;
  Axis x;
  std::int64_t channels;
  bool is_bfloat16;
};

// These do image number `image` of each array.

/// `where` counts the image's pixels. The first of equals wins, and the last NaN.
void max_pool_image(const Windows& windows, std::int64_t image, const void* x, void* out,
                    std::int64_t* where);
void max_pool_image_backward(const Windows& windows, std::int64_t image, const void* gradient,
                             const std::int64_t* where, void* out);

/// Writes each window as a row of `rows`, with zeros for the padding.
void unfold_image(const Windows& windows, std::int64_t image, const void* x, void* rows);
/// The adjoint: each pixel is the sum of its places in `rows`.
void fold_image(const Windows& windows, std::int64_t image, const void* rows, void* out);

}  // namespace lockstep::kernels
