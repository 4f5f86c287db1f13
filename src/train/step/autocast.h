#pragma once
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include "train/plan.h"

namespace lockstep {

/// Sets the arithmetic of a precision, on this thread, while it lives.
class Autocast {
 public:
  Autocast(c10::Device device, Precision precision);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  c10::ScalarType former_type_;
};

}  // namespace lockstep
