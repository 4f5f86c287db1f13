#pragma once
#include <lockstep/logger.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "options/settings.h"

namespace lockstep {

/// What a Trainer knows, and its loggers and run.json need.
struct TrackingSetup {
  std::string logger = "none";  ///< The value of --logger.
  std::string register_model_as{};
  Settings settings{};
  std::vector<std::shared_ptr<Logger>> loggers{};  ///< The program's own.
  std::vector<std::string> hosts{};                ///< One for each node.
  std::vector<std::string> accelerators{};         ///< Of rank 0's node.
  int world_size = 1;
  std::string job_id{};
  std::string libtorch_version{};
};

}  // namespace lockstep
