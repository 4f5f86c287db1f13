#pragma once
#include <c10/core/Device.h>

#include <cstdint>

#include "engine/comm/collective_scheduler.h"
#include "engine/comm/group.h"
#include "engine/data/seeding.h"

namespace lockstep {

/// This process's place in the job. It does not change while a Trainer lives.
struct Rank {
  Group& group;
  CollectiveScheduler& collectives;
  const GlobalGenerators& generators;
  c10::Device device;
  int threads = 1;  ///< For computing.
  std::int64_t seed = 0;

  [[nodiscard]] JobLink& link() const { return group.link(); }
  [[nodiscard]] bool is_main() const { return group.rank() == 0; }
};

}  // namespace lockstep
