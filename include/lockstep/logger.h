#pragma once
#include <lockstep/metrics.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>

namespace lockstep {

using Hyperparameters =
    std::map<std::string, std::variant<bool, std::int64_t, double, std::string>>;

struct LoggedRun {
  std::string name{};
  std::filesystem::path directory{};
  /// 0 for a fresh fit, and unset for an evaluation. Later steps that an earlier start logged were
  /// lost, and will be logged again.
  std::optional<std::int64_t> resumed_from_step{};
  /// In both, a flag's name has underscores, an unset value is "none", and secrets are "***".
  Hyperparameters hyperparameters{};  ///< The program's flags and recorded values.
  Hyperparameters options{};          ///< The Trainer's.
};

/// A step may come several times, with other names.
struct LoggedStep {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::chrono::system_clock::time_point time{};
  Metrics metrics{};
};

/// What log_image or log_text was given.
struct LoggedMedia {
  std::string name{};
  std::int64_t step = 0;
  bool is_image = false;
  std::filesystem::path file{};  ///< In the run directory: a PNG file, or UTF-8.
};

enum class RunStatus : std::uint8_t { kFinished, kStopped, kFailed };

/// Takes a run's metrics somewhere. Only rank 0 calls it, in order, on a thread that this logger
/// has to itself, so it may block without slowing training. An exception becomes a warning.
/// Calls may come after `fit` has returned or thrown: a logger must own whatever it uses.
class Logger {
 public:
  virtual ~Logger() = default;

  /// At the start of each fit, and before the metrics of an evaluation that follows no fit.
  virtual void begin(const LoggedRun& /*run*/) {}
  virtual void log_metrics(const LoggedStep& step) = 0;
  virtual void log_media(const LoggedMedia& /*media*/) {}
  /// When the Trainer or the job ends, or a further fit begins. The run's files are complete. The
  /// process waits under 30 s for this, and less after a stop signal or a failure.
  virtual void finalize(RunStatus /*status*/) {}
};

}  // namespace lockstep
