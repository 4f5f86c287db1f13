#include "jobs/record.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/secrets.h"
#include "jobs/plan/plan.h"
#include "run/files/json_file.h"

namespace lockstep::jobs {
namespace {

using Json = nlohmann::json;
using State = JobStatus::State;

constexpr int kFormat = 1;
constexpr auto kStateNames =
    std::to_array<std::string_view>({"pending", "running", "finished", "failed", "cancelled"});

}  // namespace

bool JobRecord::cancelled() const { return is_there(state(kCancelledFile)); }

JobRecord read_record(const Path& job_dir) {
  if (!is_there(job_dir / kRecordFile)) {
    throw UsageError(
        fmt::format("{} is not a job's directory: it has no {}", job_dir.string(), kRecordFile),
        "name the directory that `lockstep submit` printed");
  }
  JobRecord record;
  read_json_file(job_dir / kRecordFile, kFormat, [&](const Json& fields) {
    record = {.directory = job_dir,
              .on = fields.at("on"),
              .name = fields.at("name"),
              .command = redact("", fields.at("command").get<std::string>()),
              .id = fields.at("id"),
              .url = fields.at("url"),
              .scope = fields.at("scope").get<std::vector<std::string>>(),
              .elements = fields.at("elements"),
              .outputs = fields.value("outputs", std::vector<std::string>{kRunsOutput}),
              .has_secrets = fields.value("has_secrets", false)};
  });
  return record;
}

void write_record(const JobRecord& record) {
  write_json_file(record.directory / kRecordFile, kFormat,
                  {{"on", record.on},
                   {"name", record.name},
                   {"command", record.command},
                   {"id", record.id},
                   {"url", record.url},
                   {"scope", record.scope},
                   {"elements", record.elements},
                   {"outputs", record.outputs},
                   {"has_secrets", record.has_secrets}});
}

std::optional<JobStatus> read_result(const JobRecord& record) {
  std::optional<JobStatus> result;
  read_json_file(record.directory / kResultFile, kFormat, [&](const Json& fields) {
    if (fields.at("id") != record.id) return;  // Of the job that was here before.
    const auto index =
        std::ranges::find(kStateNames, fields.at("state").get<std::string>()) - kStateNames.begin();
    result = JobStatus{
        .state = index < std::ssize(kStateNames) ? static_cast<State>(index) : State::kFailed,
        .exit_status = fields.at("exit_status"),
        .detail = fields.at("detail")};
  });
  return result;
}

void write_result(const JobRecord& record, const JobStatus& status) {
  const Path own = record.directory / (".result-" + random_hex(8));
  write_json_file(own, kFormat,
                  {{"id", record.id},
                   {"state", state_name(status.state)},
                   {"exit_status", status.exit_status},
                   {"detail", status.detail}});
  std::filesystem::rename(own, record.directory / kResultFile);
}

std::string state_name(State state) {
  return std::string(kStateNames.at(static_cast<std::size_t>(state)));
}

JobStatus ended_with(int exit_status) {
  return {.state = exit_status == 0 ? State::kFinished : State::kFailed,
          .exit_status = exit_status};
}

JobStatus cancelled_status() { return {.state = State::kCancelled, .exit_status = 128 + SIGTERM}; }

bool is_there(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

}  // namespace lockstep::jobs
