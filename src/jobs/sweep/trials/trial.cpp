#include "jobs/sweep/trials/trial.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/secrets.h"
#include "run/files/json_file.h"

namespace lockstep::sweep {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr const char* kFileName = "trial.json";
constexpr auto kStatusNames = std::to_array<std::string_view>(
    {"finished", "pruned", "running", "interrupted", "pending", "failed"});

/// JSON has only null for a number that is not finite.
double read_number(const Json& json) {
  return json.is_null() ? std::numeric_limits<double>::quiet_NaN() : json.get<double>();
}

Path job_directory(const Path& parent, std::size_t number) {
  return parent / fmt::format("job-{}", number);
}

/// A cause may quote the program's output, which may repeat its arguments.
std::string shown_cause(const Plan& plan, std::size_t number, const std::string& cause) {
  return cause.empty() ? cause : redact_output(cause, plan.all_words(number));
}

}  // namespace

std::string_view status_name(Status status) {
  return kStatusNames.at(static_cast<std::size_t>(status));
}

Trial read_trial(const Plan& plan, std::size_t number) {
  Trial trial{.number = number};
  const Path file = plan.run_dir(number) / kFileName;
  read_json_file(file, kFormatVersion, [&](const Json& json) {
    const auto* const name = std::ranges::find(kStatusNames, json.at("status").get<std::string>());
    if (name == kStatusNames.end()) {
      throw UsageError(file.string() + " is damaged: its status is unknown",
                       "remove it, and the trial will run again");
    }
    trial.status = static_cast<Status>(name - kStatusNames.begin());
    if (json.contains("value")) trial.result = {json.at("step"), read_number(json["value"])};
    for (const Json& value : json.at("rungs")) trial.rungs.push_back(read_number(value));
    trial.cause = shown_cause(plan, number, json.value("cause", ""));
    if (json.contains("seed")) trial.seed = json["seed"].get<std::int64_t>();
  });
  return trial;
}

std::vector<Trial> read_trials(const Plan& plan) {
  std::vector<Trial> trials;
  for (std::size_t i = 0; i < plan.trials.size(); ++i) trials.push_back(read_trial(plan, i));
  return trials;
}

void write_trial(const Plan& plan, const Trial& trial) {
  Json json;
  json["status"] = status_name(trial.status);
  json["rungs"] = trial.rungs;
  if (trial.result) {
    json["step"] = trial.result->step;
    json["value"] = trial.result->value;
  }
  if (!trial.cause.empty()) json["cause"] = shown_cause(plan, trial.number, trial.cause);
  if (trial.seed) json["seed"] = *trial.seed;
  make_directories(plan.run_dir(trial.number));
  write_json_file(plan.run_dir(trial.number) / kFileName, kFormatVersion, std::move(json));
}

std::vector<Path> job_directories(const Path& parent) {
  std::vector<Path> found;
  while (exists(job_directory(parent, found.size() + 1))) {
    found.push_back(job_directory(parent, found.size() + 1));
  }
  return found;
}

Path next_job_directory(const Path& parent) {
  return job_directory(parent, job_directories(parent).size() + 1);
}

}  // namespace lockstep::sweep
