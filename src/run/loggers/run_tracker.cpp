#include "run/loggers/run_tracker.h"

#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "run/files/json_file.h"
#include "run/files/layout.h"
#include "run/loggers/provenance.h"
#include "run/loggers/tensorboard_logger.h"
#include "run/mlflow/logger.h"
#include "run/report/report.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

constexpr std::chrono::seconds kFlushPatience{2};

Hyperparameters::mapped_type typed(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (value.is_number()) return value.get<double>();
  return value.is_string() ? value.get<std::string>() : "none";
}

void add_settings(LoggedRun& run, const Settings& settings) {
  for (const auto& [name, setting] : settings) {
    std::string key = name;
    if (setting.is_flag) std::ranges::replace(key, '-', '_');
    if (settings.contains(key)) key = name;  // The program has recorded a value of that name.
    (setting.from_program ? run.hyperparameters : run.options)[key] =
        typed(Json::parse(setting.json));
  }
}

void record_start(const LoggedRun& run, const Settings& settings, RunStart start) {
  RunInfo info{.name = run.name};
  try {
    if (auto earlier = read_run_info(run.directory)) info.starts = std::move(earlier->starts);
  } catch (const UsageError&) {
    const Path file = run.directory / run_file::kRunInfo;
    std::filesystem::rename(file, Path(file) += ".old");
    console::warn(file.string() + " cannot be read, and is now run.json.old; a new one begins");
  }
  for (const auto& [name, setting] : settings) info.options[name] = setting.json;
  info.starts.push_back(std::move(start));
  write_run_info(run.directory, info);
}

/// After a failure, its cause must stay the last word on the terminal.
void tell(RunStatus status, const std::string& message) {
  status == RunStatus::kFailed ? console::record(message) : console::warn(message);
}

void try_to_report(const Path& directory, RunStatus status) {
  try {
    write_report({directory}, directory / run_file::kReport);
  } catch (const std::exception& error) {
    tell(status, std::string("there is no new report.html: ") + error.what());
  }
}

bool uses_logger(const std::string& option, const std::string& logger) {
  if (option != "auto") return std::ranges::count(split(option, ','), logger) > 0;
  return logger == "csv" || (logger == "mlflow" &&
                             !trim(variable(current_environment(), mlflow::kUriVariable)).empty());
}

}  // namespace

bool RunTracker::writes_csv() const { return uses_logger(setup_.logger, "csv"); }

bool RunTracker::has_run() const {
  const std::scoped_lock lock(mutex_);
  return open_.has_value();
}

void RunTracker::begin_fit(const Path& directory, const std::string& name, std::int64_t step,
                           bool follows_end, const Settings& settings) {
  LoggedRun run{.name = name, .directory = directory, .resumed_from_step = step};
  RunStart start = describe_start(setup_, step);
  start.follows_end = follows_end;
  record_start(run, settings, std::move(start));
  if (!setup_.register_model_as.empty() && !uses_logger(setup_.logger, "mlflow")) {
    console::warn(
        "--register-model-as has no effect without MLflow; set MLFLOW_TRACKING_URI, and leave "
        "mlflow in --logger");
  }
  begin(std::move(run), settings);
  flush();  // So that whoever outlives this process finds a run to mark as failed.
  monitor_.begin(directory, step);
}

void RunTracker::begin_evaluation(const Path& directory, const std::string& name) {
  begin({.name = name, .directory = directory}, setup_.settings);
}

void RunTracker::begin(LoggedRun run, const Settings& settings) {
  add_settings(run, settings);
  std::vector<std::shared_ptr<Logger>> loggers = setup_.loggers;
  const bool with_tensorboard = uses_logger(setup_.logger, "tensorboard");
  const bool with_mlflow = uses_logger(setup_.logger, "mlflow");

  const std::scoped_lock lock(mutex_);
  if (with_tensorboard && !tensorboard_) tensorboard_ = make_tensorboard_logger();
  if (with_mlflow && !mlflow_) {
    mlflow_ = mlflow::make_logger(current_environment(), setup_.register_model_as);
  }
  if (with_tensorboard) loggers.push_back(tensorboard_);
  if (with_mlflow) loggers.push_back(mlflow_);
  for (const auto& logger : loggers) {
    if (std::ranges::count(threads_, logger, &LoggerThread::logger) == 0) {
      threads_.push_back(std::make_shared<LoggerThread>(logger));
    }
  }
  for (const auto& thread : threads_) thread->post([run](Logger& logger) { logger.begin(run); });
  open_ = std::move(run);
}

void RunTracker::log(std::int64_t step, std::int64_t epoch, const Metrics& values) {
  const std::scoped_lock lock(mutex_);
  if (!open_ || threads_.empty()) return;
  const auto entry = std::make_shared<const LoggedStep>(
      LoggedStep{step, epoch, std::chrono::system_clock::now(), values});
  for (const auto& thread : threads_) {
    thread->post_unless_behind([entry](Logger& logger) { logger.log_metrics(*entry); });
  }
}

void RunTracker::log(const LoggedMedia& media) {
  const std::scoped_lock lock(mutex_);
  if (!open_) return;
  for (const auto& thread : threads_) {
    thread->post_unless_behind([media](Logger& logger) { logger.log_media(media); });
  }
}

void RunTracker::flush() {
  std::unique_lock lock(mutex_);
  Threads own = threads_;
  std::erase_if(own, [&](const auto& thread) {
    return thread->logger() != tensorboard_ && thread->logger() != mlflow_;
  });
  lock.unlock();
  const auto deadline = Clock::now() + kFlushPatience;
  for (const auto& thread : own) thread->wait_until(deadline);
}

void RunTracker::finalize(RunStatus status) {
  std::unique_lock lock(mutex_);
  const std::optional<LoggedRun> run = std::exchange(open_, std::nullopt);
  lock.unlock();
  if (!run) return;
  if (run->resumed_from_step) try_to_report(run->directory, status);
  lock.lock();
  for (const auto& thread : threads_) {
    thread->post([status](Logger& logger) { logger.finalize(status); });
  }
  // It may wait long for its server, and a further fit's entries must not queue behind that.
  const auto waiting = std::ranges::find(threads_, mlflow_, &LoggerThread::logger);
  if (waiting == threads_.end()) return;
  std::erase_if(finishing_, [](const auto& thread) { return thread->wait_until(Clock::now()); });
  finishing_.push_back(*waiting);
  threads_.erase(waiting);
  mlflow_ = nullptr;
}

void RunTracker::close(RunStatus status) {
  finalize(status);
  std::unique_lock lock(mutex_);
  Threads closing = std::exchange(threads_, {});
  std::ranges::copy(std::exchange(finishing_, {}), std::back_inserter(closing));
  tensorboard_ = nullptr;
  lock.unlock();
  const auto deadline = Clock::now() + mlflow::final_patience(status).in_all + kFlushPatience;
  for (const auto& thread : closing) {
    if (!thread->wait_until(deadline)) tell(status, "a logger did not finish in time");
  }
}

void finalize_abandoned_run(const Path& directory) noexcept {
  try {
    const auto info = read_run_info(directory);
    if (!info) return;
    try_to_report(directory, RunStatus::kFailed);
    if (uses_logger(option_text(info->options.at("logger")), "mlflow")) {
      mlflow::mark_failed(directory, current_environment());
    }
  } catch (const std::exception& error) {
    console::record(error.what());
  }
}

}  // namespace lockstep
