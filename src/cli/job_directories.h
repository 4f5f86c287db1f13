#pragma once
#include <lockstep/error.h>
#include <lockstep/flags.h>

#include <string>
#include <variant>
#include <vector>

#include "jobs/record.h"
#include "jobs/sweep/control.h"
#include "options/command.h"

namespace lockstep::cli {

/// A job, or the directory of a sweep.
using JobOrSweep = std::variant<jobs::JobRecord, Path>;

/// Those that a command's arguments name, all read before any is acted on. None if the arguments
/// asked for help.
inline std::vector<JobOrSweep> named_jobs(const std::string& command, std::string description,
                                          const std::vector<std::string>& arguments) {
  Flags flags(std::move(description));
  std::vector<std::string> directories;
  if (parse_command("lockstep " + command + " JOB_DIR|SWEEP_DIR...", arguments, flags,
                    &directories) == ParseOutcome::kAnswered) {
    return {};
  }
  if (directories.empty()) {
    throw UsageError("no job was named", "give the directory that `lockstep submit` printed");
  }
  std::vector<JobOrSweep> named;
  for (const Path directory : directories) {
    named.push_back(sweep::is_sweep_directory(directory) ? JobOrSweep(directory)
                                                         : jobs::read_record(directory));
  }
  return named;
}

}  // namespace lockstep::cli
