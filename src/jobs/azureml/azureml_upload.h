#pragma once
#include <optional>
#include <string>

#include "jobs/plan/plan.h"

/// What of a --code directory reaches the nodes. `code` is its canonical path.
namespace lockstep::jobs {

/// The program's path within the directory, if it is there.
[[nodiscard]] std::optional<Path> uploaded_program(const Plan& plan, const Path& code);

/// Throws UsageError if the upload would leave out the program, or take in another job's secrets.
void check_upload(const Plan& plan, const Path& code);

/// The line of an .amlignore or .gitignore that keeps `file` out, as Azure ML's client reads them.
[[nodiscard]] std::optional<std::string> ignoring_line(const std::string& rules, const Path& file);

}  // namespace lockstep::jobs
