#pragma once
#include <lockstep/job.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/os/files.h"

/// The files of a job's directory, through which other processes find the job again.
namespace lockstep::jobs {

inline constexpr const char* kRecordFile = "job-record.json";
inline constexpr const char* kResultFile = "job-result.json";
/// In the state directory; its presence says that the job was asked to stop.
inline constexpr const char* kCancelledFile = "cancelled";
/// A directory of what the back end notes about one submission.
inline constexpr const char* kStateDirectory = ".job-state";

struct JobRecord {
  Path directory{};  ///< Where it was read from; not stored.
  std::string on{};
  std::string name{};
  std::string command{};  ///< As a line of shell, with its secrets masked.
  std::string id{};       ///< The back end's. Empty until the back end has taken the job.
  std::string url{};
  std::vector<std::string> scope{};    ///< Flags that lead the back end's tools to the job.
  std::int64_t elements = 0;           ///< Of an array; else 0.
  std::vector<std::string> outputs{};  ///< Their names.
  bool has_secrets = false;            ///< The user gave it some, so its logs are private.

  [[nodiscard]] Path state(const std::string& file) const {
    return directory / kStateDirectory / file;
  }
  [[nodiscard]] bool cancelled() const;
};

/// Throws UsageError if there is none, or it cannot be read.
[[nodiscard]] JobRecord read_record(const Path& job_dir);
void write_record(const JobRecord& record);

/// How the job ended, once that has been seen: schedulers forget.
[[nodiscard]] std::optional<JobStatus> read_result(const JobRecord& record);
/// Any number of processes may do this at once.
void write_result(const JobRecord& record, const JobStatus& status);

/// "pending", "running", "finished", "failed" or "cancelled".
[[nodiscard]] std::string state_name(JobStatus::State state);

/// A job that ended with this status, by itself.
[[nodiscard]] JobStatus ended_with(int exit_status);
[[nodiscard]] JobStatus cancelled_status();

/// False also where that cannot be told.
[[nodiscard]] bool is_there(const Path& path);

}  // namespace lockstep::jobs
