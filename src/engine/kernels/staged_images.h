#pragma once
#include <ATen/core/Tensor.h>

#include "engine/kernels/gemm.h"

namespace lockstep::kernels {

/// Shows a few images of a dense float32 batch at a time as channels-last, with each pixel padded
/// to whole panels. This is how the kernels take either layout, while the program sees the strides
/// that LibTorch would give it: the images are turned in the cache. One thread's.
class StagedImages {
 public:
  StagedImages(const at::Tensor& images, Index most_images);

  /// From one pixel to the next.
  [[nodiscard]] Index stride() const { return stride_; }

  [[nodiscard]] const float* read(Index first, Index count);
  /// Where to put the images from `first` on, before `write`.
  [[nodiscard]] float* place(Index first) const;
  void write(Index first, Index count) const;

 private:
  const at::Tensor& images_;
  Index channels_;
  Index pixels_;
  Index stride_;
  bool is_planar_;
  bool is_copied_;
  Scratch copy_;
};

}  // namespace lockstep::kernels
