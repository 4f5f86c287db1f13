#pragma once
#include <gmock/gmock.h>
#include <lockstep/error.h>

#include "jobs/sweep/trials/trial.h"
#include "support/scratch.h"

namespace lockstep::sweep {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::Scratch;
using ::testing::ThrowsMessage;

inline std::vector<Parameter> space_of(const std::vector<std::string>& params) {
  std::vector<Parameter> space;
  for (const std::string& text : params) space.push_back(parse_parameter(text, "--param"));
  return space;
}

/// A full grid for the lowest "loss".
inline Plan plan_of(const std::vector<std::string>& params, const Path& root = "/sweep") {
  Plan plan{.root = root, .name = "fit", .metric = "loss", .parameters = space_of(params)};
  plan.trials = grid_search(plan.parameters, std::nullopt);
  plan.command = {"./fit"};
  return plan;
}

}  // namespace lockstep::sweep
