#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"

/// The record of a run: run.json and system.csv. docs/tracking.md describes both.
namespace lockstep {

/// One start of a run: its first, a resume, a restart or a requeue.
struct RunStart {
  double time = 0;        ///< Unix seconds.
  std::int64_t step = 0;  ///< That it resumed from.
  std::vector<std::string> command_line{};
  std::map<std::string, std::string> versions{};
  std::string git_commit{};            ///< Of the working directory; empty if it is in no checkout.
  std::vector<std::string> hosts{};    ///< One for each node.
  std::vector<std::string> devices{};  ///< Of rank 0's node.
  int world_size = 1;
  std::string job_id{};      ///< The scheduler's; empty if there is none.
  bool follows_end = false;  ///< The run had finished.
};

struct RunInfo {
  std::string name{};
  /// Those of the newest start, by flag name. Each value is a JSON scalar: see `option_text`.
  std::map<std::string, std::string> options{};
  std::vector<RunStart> starts{};  ///< Oldest first.
};

/// Nothing if the directory has no run.json. Throws UsageError if it is damaged, over 64 MiB or of
/// a later format.
[[nodiscard]] std::optional<RunInfo> read_run_info(const Path& run_dir);
/// Replaces run.json atomically. Throws Error.
void write_run_info(const Path& run_dir, const RunInfo& info);

/// An option's value as people read it: text without its quotes, and anything else as it is.
[[nodiscard]] std::string option_text(std::string_view json);

/// A row of system.csv. The rate and the shares (0 to 1, of rank 0's wall time) are for the time
/// since the row before, or since the start. What the shares leave over went to hooks and set-up.
struct SystemSample {
  double time = 0;  ///< Unix seconds.
  std::int64_t step = 0;
  std::optional<std::int64_t> total_steps{};
  double samples_per_second = 0;  ///< Of all ranks.
  std::int64_t memory_bytes = 0;  ///< Resident, of rank 0.
  double data_wait_share = 0;
  double compute_share = 0;  ///< Forward, backward and the optimizer.
  double exchange_share = 0;
  double checkpoint_share = 0;
  double validation_share = 0;
};

/// The rows of all starts in the order written, so `step` falls back where a start lost work.
/// Empty if there is no file. Lines that are no whole row are passed over. Throws UsageError if the
/// file cannot be read or is over 1 GiB.
[[nodiscard]] std::vector<SystemSample> read_system_samples(const Path& run_dir);
/// Adds a row, and the header if the file is new. Throws Error.
void append_system_sample(const Path& run_dir, const SystemSample& sample);

}  // namespace lockstep
