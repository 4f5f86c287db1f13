#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"
#include "jobs/sweep/search/halving.h"
#include "jobs/sweep/search/search.h"

namespace lockstep::sweep {

/// The SHA-256 of each config file, by its path from the working directory.
using ConfigDigests = std::map<std::string, std::string>;

/// All that is decided before a sweep's first trial starts: the contents of sweep.json.
struct Plan {
  Path root{};  ///< The sweep's directory, absolute. Not stored, so that it can be moved.
  std::string name{};
  std::string metric{};
  bool maximize = false;
  bool mode_given = false;  ///< The user chose `maximize`, so the metric's name does not count.
  std::vector<Parameter> parameters{};
  std::string search = "grid";
  std::int64_t seed = 0;
  std::optional<Halving> halving{};
  std::vector<Values> trials{};
  std::vector<std::string> command{};
  ConfigDigests configs{};
  std::optional<std::string> inputs{};  ///< The job's, masked. Unset where none were recorded.
  /// It was read without its secrets, for which "***" stands. It can be shown, but not run.
  bool masked = false;

  // These describe the newest start, and may differ from one start to the next.
  std::string on = "local";
  Path working_directory{};
  std::vector<std::string> launcher{};  ///< Put before a trial's command, runs it as the sweep did.

  /// Of the sweep's own MLflow run; empty if it has none.
  std::string mlflow_uri{};
  std::string mlflow_run_id{};

  [[nodiscard]] Path run_dir(std::size_t trial) const;
  /// "highest" or "lowest".
  [[nodiscard]] std::string_view best_end() const { return maximize ? "highest" : "lowest"; }
  /// The trial's values, with their secrets masked.
  [[nodiscard]] Values shown_values(std::size_t trial) const;
  /// The launcher, the command and the trial's arguments.
  [[nodiscard]] std::vector<std::string> all_words(std::size_t trial) const;
  /// Whether a secret is among those words.
  [[nodiscard]] bool has_secrets(std::size_t trial) const;
  /// What gives each parameter its value: mostly "--NAME", "VALUE".
  [[nodiscard]] std::vector<std::string> arguments(std::size_t trial) const;
  /// `program`, the trial's arguments and "--run-dir", `run_dir`.
  [[nodiscard]] std::vector<std::string> command_for(std::size_t trial,
                                                     std::vector<std::string> program,
                                                     const Path& run_dir) const;
};

/// At the end or, for `python -m lockstep`, before the script.
void add_trainer_flag(std::vector<std::string>& command, const std::string& flag,
                      const std::string& value);

[[nodiscard]] bool is_sweep_directory(const Path& directory);

/// Throws UsageError if there is no sweep.json, or it is damaged or of a later format.
[[nodiscard]] Plan read_plan(const Path& directory);
/// Replaces sweep.json atomically. Secrets are masked in it, and kept in a file that only its
/// owner can read. Throws Error.
void write_plan(const Plan& plan);

/// Throws UsageError if the plan is masked.
void require_secrets(const Plan& plan);

/// `asked`, with the trials of `stored` first and under their old numbers. Throws UsageError,
/// naming the difference, if `asked` leaves one out or its results could not be compared with
/// theirs. While there are no results, the command and the metric may be corrected. The direction
/// may always be.
[[nodiscard]] Plan continue_plan(const Plan& stored, Plan asked, bool has_results);

}  // namespace lockstep::sweep
