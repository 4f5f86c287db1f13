#pragma once
#include <lockstep/job.h>

#include <optional>
#include <string>
#include <utility>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "jobs/array.h"

namespace lockstep::jobs {

/// The output that every job has. Runs that are given no directory go there.
inline constexpr const char* kRunsOutput = "runs";

/// A job that has been checked, and the place that it is submitted from.
struct Plan {
  Job job;  ///< With its name, its absolute directory and the output "runs".
  std::optional<JobArray> array;
  Path work_dir;
  Environment env;

  [[nodiscard]] int tasks_per_node() const;
  /// The job's own or, failing that, what its command gives the program.
  [[nodiscard]] std::optional<int> min_nodes() const;
  [[nodiscard]] int tasks() const { return job.num_nodes * tasks_per_node(); }
  /// All of the user's words that may hold a secret, for redact_output.
  [[nodiscard]] std::vector<std::string> given_words() const;
};

/// Checks what all back ends need, and fills in the defaults. Throws UsageError.
[[nodiscard]] Plan make_plan(Job job, std::optional<JobArray> array, Path work_dir,
                             Environment env);

/// The plan that is sent: among its variables is the user's token, or else a new one.
[[nodiscard]] Plan with_token(Plan plan);

/// The plan that is shown: "***" stands for its secrets.
[[nodiscard]] Plan with_secrets_masked(Plan plan);

/// The script, if the program is Python or a shell that is given one.
[[nodiscard]] std::optional<Path> script_of(const std::vector<std::string>& command);

/// The program's name, or its script's if the program is Python or a shell.
[[nodiscard]] std::string default_job_name(const std::vector<std::string>& command);

/// "NAME=VALUE" as its two parts; with no "=", the value is empty.
[[nodiscard]] std::pair<std::string, std::string> split_assignment(const std::string& text);

/// Throws UsageError if the value of `flag` holds a line break or another control character.
void require_one_line(const std::string& flag, const std::string& value);

/// The value of a flag in the job's command, if it is there and is a number.
[[nodiscard]] std::optional<std::int64_t> number_given_to_program(const Job& job,
                                                                  std::string_view name);

}  // namespace lockstep::jobs
