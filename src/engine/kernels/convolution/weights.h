#pragma once
#include "engine/kernels/convolution/method.h"

namespace lockstep::kernels {

struct Span {
  Index first;
  Index count;
};

/// A block of a convolution's weight, as a right matrix for each tap of its window. One thread's.
class PackedTaps {
 public:
  /// `weight` is dense, in either layout.
  PackedTaps(const at::Tensor& weight, Index most_rows, Index most_columns);

  /// With a row for each channel, for the forward pass.
  void pack_by_channel(Span channels, Span filters);
  /// With a row for each filter, for the input's gradient.
  void pack_by_filter(Span filters, Span channels);

  [[nodiscard]] wide::Panels<const float> of(Index tap) const {
    return {first_.data + tap * tap_, first_.row, first_.panel};
  }

 private:
  const float* weight_;
  Index channels_;
  Index taps_;
  bool is_channels_last_;
  PackedMatrix memory_;
  wide::Panels<float> first_;
  Index tap_ = 0;
};

/// Turns a gradient that was computed in channels-last order into its tensor's order, in place.
void put_taps_in_order(const at::Tensor& of_weight);

}  // namespace lockstep::kernels
