#pragma once
#include <memory>
#include <string>

#include "engine/comm/engine.h"

namespace lockstep {

struct ChosenEngine {
  std::unique_ptr<Engine> engine;  ///< Null for a single rank.
  std::string description;
};

/// The engine that `backend`, "auto" or "gloo", means for this job's layout. Collective.
[[nodiscard]] ChosenEngine choose_engine(JobLink& link, const std::string& backend, bool own_cores,
                                         const std::string& address);

}  // namespace lockstep
