#include "train/step/autocast.h"

#include <ATen/autocast_mode.h>

#include "engine/kernels/kernels.h"

namespace lockstep {

Autocast::Autocast(c10::Device device, Precision precision)
    : device_(device.type()),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      former_type_(at::autocast::get_autocast_dtype(device_)) {
  at::autocast::set_autocast_enabled(device_, precision != Precision::kFloat32);
  if (precision == Precision::kFloat32) return;
  kernels::install_lstm_autocast();
  at::autocast::set_autocast_dtype(device_,
                                   precision == Precision::kFloat16 ? at::kHalf : at::kBFloat16);
}

Autocast::~Autocast() {
  // The cache holds narrowed copies of weights, which an update outdates.
  if (was_enabled_ || at::autocast::is_autocast_enabled(device_)) at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, former_type_);
}

}  // namespace lockstep
