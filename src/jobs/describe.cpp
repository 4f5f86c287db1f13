#include "jobs/describe.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "jobs/backend.h"
#include "jobs/shell.h"
#include "run/files/json_file.h"
#include "run/terminal/follow.h"
#include "run/terminal/progress_text.h"
#include "run/terminal/run_view.h"

namespace lockstep::jobs {
namespace {

using Clock = std::chrono::steady_clock;

/// Asks the back end ever less often, as a shared scheduler must not be asked five times a second.
void follow_log(const Path& job_dir, std::chrono::milliseconds poll_interval) {
  const auto started = Clock::now();
  auto next_poll = started;
  follow_file(job_log(job_dir), to_standard_output, [&] {
    const auto now = Clock::now();
    if (now < next_poll) return true;
    next_poll = now + std::min<Clock::duration>(poll_interval, (now - started) / 4);
    return !job_status(job_dir).ended();
  });
}

}  // namespace

std::string describe_job(const JobRecord& record) {
  const char* const place = record.on == "slurm"     ? "Slurm"
                            : record.on == "azureml" ? "Azure ML"
                                                     : "local";
  return fmt::format("{} job {}({})", place, record.id.empty() ? "" : record.id + " ", record.name);
}

std::string describe_status(const JobStatus& status) {
  std::string text = state_name(status.state);
  if (status.state == JobStatus::State::kFailed) {
    text += fmt::format(" with exit status {}", status.exit_status);
  }
  return status.detail.empty() ? text : fmt::format("{} ({})", text, status.detail);
}

std::string format_job_status(const Path& job_dir, bool json) {
  const JobRecord record = read_record(job_dir);
  const JobStatus status = job_status(job_dir);
  std::vector<std::string> runs;
  for (const Path& run : find_runs(job_dir / "outputs" / kRunsOutput)) runs.push_back(run);
  if (json) {
    return json_line(
        {{"name", record.name},
         {"on", record.on},
         {"id", record.id},
         {"status", state_name(status.state)},
         {"exit_status", status.ended() ? nlohmann::json(status.exit_status) : nlohmann::json()},
         {"detail", status.detail},
         {"url", record.url},
         {"runs", runs}});
  }
  std::vector<std::string> lines;
  const auto add = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) lines.push_back(fmt::format("{:<11}{}", label, printable(value)));
  };
  add("job", describe_job(record));
  add("status", describe_status(status));
  add("command", record.command);
  add("studio", record.url);
  if (is_there(job_log(job_dir))) add("log", job_log(job_dir));
  for (const std::string& run : runs) add("run dir", run);
  if (!runs.empty()) lines.push_back("\n" + format_status(view_run(current_fit(runs.back()))));
  return join(lines, "\n");
}

void print_job_log(const Path& job_dir, bool follow, const Environment& env) {
  const JobRecord record = read_record(job_dir);
  const Backend& backend = find_backend(record.on);
  const bool is_remote = backend.stream != nullptr && !record.id.empty();
  if (follow) {
    is_remote ? backend.stream(record, env) : follow_log(job_dir, backend.poll_interval);
  } else if (is_remote && !job_status(job_dir).ended()) {
    throw UsageError("until an Azure ML job has ended, its log can only be streamed",
                     "run: lockstep logs -f " + shell_word(job_dir.string()));
  } else {
    if (is_remote) (void)wait_for_job(job_dir);
    FileFollower(job_log(job_dir)).read_new(to_standard_output);
  }
  if (follow || !is_there(job_log(job_dir))) {
    console::info(describe_job(record) + ": " + describe_status(job_status(job_dir)));
  }
}

}  // namespace lockstep::jobs
