#pragma once
#include <string>

#include "jobs/sweep/trials/trial.h"

namespace lockstep::sweep {

/// How one start of a trial ended.
struct Exit {
  int status = 0;          ///< 128 + N for signal N.
  bool cancelled = false;  ///< It had been told to stop, by a user or by the scheduler.
  std::string detail{};    ///< The back end's account, if it has one.
};

/// What `trial` has come to. A pure function. `error_line` is from its output.
[[nodiscard]] Trial conclude(Trial trial, const std::string& metric, const Exit& exit,
                             const Reports::Ending& ending, const std::string& error_line);

}  // namespace lockstep::sweep
