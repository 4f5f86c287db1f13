#pragma once
#include <ATen/autocast_mode.h>

#include <string>

#include "engine/kernels/kernels.h"

namespace lockstep {

/// Sets the arithmetic that a value of --precision means, on this thread, while it lives.
class Autocast {
 public:
  Autocast(c10::Device device, const std::string& precision)
      : device_(device.type()),
        was_enabled_(at::autocast::is_autocast_enabled(device_)),
        former_type_(at::autocast::get_autocast_dtype(device_)) {
    at::autocast::set_autocast_enabled(device_, precision != "32");
    if (precision == "32") return;
    kernels::install_lstm_autocast();
    at::autocast::set_autocast_dtype(device_, precision == "16-mixed" ? at::kHalf : at::kBFloat16);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    // The cache holds narrowed copies of weights, which an update outdates.
    if (was_enabled_ || at::autocast::is_autocast_enabled(device_)) at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, former_type_);
  }

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType former_type_;
};

}  // namespace lockstep
