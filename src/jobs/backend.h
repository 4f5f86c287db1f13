#pragma once
#include <chrono>
#include <string>
#include <vector>

#include "cluster/supervisor/tool.h"
#include "jobs/plan/plan.h"
#include "jobs/record.h"

namespace lockstep::jobs {

/// A place where jobs run. Back ends keep nothing in memory: the job's directory holds it all.
struct Backend {
  const char* name;
  const char* file_name;                    ///< Of what `render` gives, in the job's directory.
  std::chrono::milliseconds poll_interval;  ///< The longest pause between two polls of a job.

  /// The script or job file. Changes nothing.
  std::string (*render)(const Plan& plan);
  /// Refuses, before anything is written, a job that could not be sent from this machine.
  void (*check)(const Plan& plan);
  /// Sends the file, and fills in the record's id, url and scope.
  void (*send)(const Plan& plan, const Path& file, JobRecord& record);
  JobStatus (*status)(const JobRecord& record, const Environment& env);
  void (*cancel)(const JobRecord& record, const Environment& env);
  /// Brings an ended job's outputs and log into its directory. Null where they are there already.
  void (*fetch)(const JobRecord& record, const Environment& env) = nullptr;
  /// Prints the job's output until it ends. Null where its log can be followed as a file.
  void (*stream)(const JobRecord& record, const Environment& env) = nullptr;
};

extern const Backend kLocalBackend;
extern const Backend kSlurmBackend;
extern const Backend kAzureMlBackend;

/// Throws UsageError for an unknown name.
[[nodiscard]] const Backend& find_backend(const std::string& name);

/// `words` with their program found in `env`'s PATH. Throws UsageError, with `remedy`, if it is
/// not.
[[nodiscard]] Command tool_command(std::vector<std::string> words, Environment env,
                                   const std::string& remedy);

/// Throws Error with all that the tool printed, unless it succeeded. Secrets are masked, among them
/// those of `given`, the words of the job that the tool may repeat.
void require_success(const Command& command, const ToolResult& result, const std::string& remedy,
                     const std::vector<std::string>& given = {});

}  // namespace lockstep::jobs
