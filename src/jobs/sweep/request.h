#pragma once
#include <lockstep/job.h>

#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "jobs/sweep/plan.h"

namespace lockstep::sweep {

/// What a program that launches its own sweep has already settled. Empty for `lockstep sweep`.
struct Declared {
  std::string program{};  ///< The words after "--" are then its arguments.
  std::string metric = "val_loss";
  std::string mode = "auto";
  std::vector<Parameter> parameters{};  ///< A --param of the same name replaces one.
};

/// A sweep's command line, checked.
struct Request {
  Plan plan{};
  Environment env{};
  Job job{};  ///< Of every trial, but for the trial's own arguments and directory.
  std::optional<int> at_once{};
  bool wait = false;
  bool dry_run = false;
  /// No program was given: `plan` is the stored one, which is only to be ranked again.
  bool rank_only = false;
};

/// Nothing if --help was answered. Writes no file. Throws UsageError.
[[nodiscard]] std::optional<Request> parse_request(const std::vector<std::string>& arguments,
                                                   const Declared& declared, Environment env);

}  // namespace lockstep::sweep
