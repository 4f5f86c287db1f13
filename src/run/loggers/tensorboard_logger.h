#pragma once
#include <lockstep/logger.h>

#include <memory>

namespace lockstep {

/// Writes a new event file in the run's tensorboard/ for each start, having taken the steps that
/// were lost out of the earlier ones.
[[nodiscard]] std::shared_ptr<Logger> make_tensorboard_logger();

}  // namespace lockstep
