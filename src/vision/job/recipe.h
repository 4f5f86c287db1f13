#pragma once
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <string>

#include "vision/job/train_flags.h"

namespace lockstep::vision {

/// Fills in how a ResNet or a TorchScript module is trained on folders, wherever no flag says.
/// A command that gives a setting of SGD's, and names no other optimizer, gets the rest from
/// Azure ML's image tutorial. docs/images.md has both recipes and how the first was chosen.
void choose_recipe(Job& job, TrainerOptions& options, const Flags& flags);

/// As "adamw at 0.001 (0.01 for the head), 5 steps of warm-up, cosine schedule".
[[nodiscard]] std::string describe_recipe(const Job& job);

}  // namespace lockstep::vision
