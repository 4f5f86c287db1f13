#pragma once
#include <c10/core/Device.h>

#include "cluster/plan/gpus.h"
#include "cluster/plan/plan.h"
#include "engine/comm/engines.h"
#include "engine/gpu/driver.h"

namespace lockstep {

/// Decides where a process's ranks compute: first how many there are, then on which device.
class Placement {
 public:
  /// Throws UsageError if the options demand GPUs and none is visible.
  Placement(DeviceRequest request, Environment env, VisibleGpus (*find)() = find_gpus);

  [[nodiscard]] bool on_gpus() const { return on_gpus_; }

  /// Where the number of ranks is left open and this process has its node to itself, plans one for
  /// each GPU. Throws UsageError, also if it would start more than there are GPUs.
  [[nodiscard]] LaunchPlan plan(LaunchRequest launch) const;

  /// Collective. Gives this rank its device, and `host` what it needs to carry that one's tensors.
  [[nodiscard]] c10::Device take_device(JobLink& link) const;
  [[nodiscard]] ChosenEngine extend_to(c10::Device device, ChosenEngine host, JobLink& link,
                                       const std::string& backend,
                                       const std::string& interface) const;

 private:
  Environment env_;
  DeviceRequest request_;
  VisibleGpus visible_;
  bool on_gpus_;
};

}  // namespace lockstep
