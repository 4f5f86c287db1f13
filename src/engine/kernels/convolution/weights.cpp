#include "engine/kernels/convolution/weights.h"

#include "engine/kernels/operators.h"

namespace lockstep::kernels {

PackedTaps::PackedTaps(const at::Tensor& weight, Index most_rows, Index most_columns)
    : weight_(weight.const_data_ptr<float>()),
      channels_(weight.size(1)),
      taps_(weight.size(2) * weight.size(3)),
      is_channels_last_(weight.is_contiguous(at::MemoryFormat::ChannelsLast)),
      memory_(taps_ * (most_rows | 1), most_columns) {}

void PackedTaps::pack_by_channel(Span channels, Span filters) {
  const Index size = taps_ * channels_;
  const float* const from = weight_ + filters.first * size;
  first_ = memory_.panels();
  if (!is_channels_last_) {
    wide_loops()->transpose_in(from + channels.first * taps_,
                               {filters.count, channels.count * taps_, size}, first_);
    tap_ = first_.row;
    first_.row *= taps_;
    return;
  }
  tap_ = (channels.count | 1) * first_.row;
  for (Index tap = 0; tap < taps_; ++tap) {
    wide_loops()->transpose_in(from + tap * channels_ + channels.first,
                               {filters.count, channels.count, size},
                               {first_.data + tap * tap_, first_.row, first_.panel});
  }
}

void PackedTaps::pack_by_filter(Span filters, Span channels) {
  const Index size = taps_ * channels_;
  const float* const from = weight_ + filters.first * size;
  first_ = memory_.panels();
  tap_ = (filters.count | 1) * first_.row;
  if (taps_ == 1) {
    wide_loops()->pack(from + channels.first, evenly(filters.count, size), channels.count, first_);
    return;
  }
  const std::vector<Index> taps = evenly(taps_, channels_);
  for (Index filter = 0; filter < filters.count; ++filter) {
    const wide::Panels<float> by_tap{first_.at(filter, 0), tap_, first_.panel};
    const float* const later = from + std::min(filter + 2, filters.count - 1) * size;
    for (Index tap = 0; tap < taps_; ++tap) {
      const Index first = is_channels_last_ ? tap * channels_ + channels.first
                                            : channels.first * taps_ + tap * channels.count;
      for (Index c = 0; c < channels.count; c += wide::kPanel)
        __builtin_prefetch(later + first + c);
    }
    if (is_channels_last_) {
      wide_loops()->pack(from + filter * size + channels.first, taps, channels.count, by_tap);
    } else {
      wide_loops()->transpose_in(from + filter * size + channels.first * taps_,
                                 {channels.count, taps_, taps_}, by_tap);
    }
  }
}

void put_taps_in_order(const at::Tensor& of_weight) {
  if (of_weight.is_contiguous(at::MemoryFormat::ChannelsLast)) return;
  const Index channels = of_weight.size(1);
  const Index taps = of_weight.size(2) * of_weight.size(3);
  auto* const data = of_weight.data_ptr<float>();
  for_each_run(of_weight.size(0), taps * channels, [&](const Share& run) {
    const Scratch copy(taps * channels);
    for (Index filter = run.begin; filter < run.end; ++filter) {
      float* const own = data + filter * taps * channels;
      std::copy_n(own, taps * channels, copy.data());
      wide_loops()->transpose_out(copy.data(), {taps, channels, channels}, {own, taps});
    }
  });
}

}  // namespace lockstep::kernels
