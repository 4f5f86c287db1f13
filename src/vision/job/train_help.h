#pragma once
#include <lockstep/options.h>

#include <string>
#include <vector>

namespace lockstep::vision {

/// The help of `lockstep train`, with the defaults that apply beside the other `arguments`.
[[nodiscard]] std::string train_help(std::vector<std::string> arguments,
                                     const TrainerOptions& defaults);

}  // namespace lockstep::vision
