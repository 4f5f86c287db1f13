#include "engine/kernels/staged_images.h"

#include <algorithm>

namespace lockstep::kernels {

StagedImages::StagedImages(const at::Tensor& images, Index most_images)
    : images_(images),
      channels_(images.size(1)),
      pixels_(images.size(2) * images.size(3)),
      stride_(wide::in_whole_panels(channels_)),
      is_planar_(!images.is_contiguous(at::MemoryFormat::ChannelsLast)),
      is_copied_(is_planar_ || stride_ != channels_),
      copy_(is_copied_ ? most_images * pixels_ * stride_ : 0) {}

const float* StagedImages::read(Index first, Index count) {
  const float* const from = images_.const_data_ptr<float>() + first * pixels_ * channels_;
  if (!is_copied_) return from;
  if (!is_planar_) {
    wide_loops()->pack(from, evenly(count * pixels_, channels_), channels_,
                       {copy_.data(), stride_});
  }
  for (Index i = 0; is_planar_ && i < count; ++i) {
    wide_loops()->transpose_in(from + i * pixels_ * channels_, {channels_, pixels_, pixels_},
                               {copy_.data() + i * pixels_ * stride_, stride_});
  }
  return copy_.data();
}

float* StagedImages::place(Index first) const {
  return is_copied_ ? copy_.data() : images_.data_ptr<float>() + first * pixels_ * channels_;
}

void StagedImages::write(Index first, Index count) const {
  if (!is_copied_) return;
  float* const to = images_.data_ptr<float>() + first * pixels_ * channels_;
  for (Index i = 0; is_planar_ && i < count; ++i) {
    wide_loops()->transpose_out(copy_.data() + i * pixels_ * stride_, {pixels_, channels_, stride_},
                                {to + i * pixels_ * channels_, pixels_});
  }
  for (Index i = 0; !is_planar_ && i < count * pixels_; ++i) {
    std::copy_n(copy_.data() + i * stride_, channels_, to + i * channels_);
  }
}

}  // namespace lockstep::kernels
