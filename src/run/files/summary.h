#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "options/settings.h"

namespace lockstep {

struct RunSummary {
  std::string status{};  ///< "finished", "stopped" or "failed".
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t resumed_from_step = 0;
  std::int64_t seed = 0;
  int world_size = 1;
  std::map<std::string, double> metrics{};
  std::string weights_sha256{};  ///< Written as null if empty.
  std::string error{};           ///< Left out if empty. Its secrets are masked, both ways.
  double samples_per_second = 0;
};

/// Replaces summary.json atomically. Numbers that are not finite become null, and bytes that are
/// not UTF-8 become U+FFFD. Throws Error.
void write_summary(const Path& run_dir, const RunSummary& summary);

/// Nothing if there is none, or it cannot be read. A metric that is null reads as NaN.
[[nodiscard]] std::optional<RunSummary> read_summary(const Path& run_dir);

/// Replaces hparams.json, a flat object that --config accepts back. Throws Error.
void write_hparams(const Path& run_dir, const Settings& settings);

/// Its values by name, each a JSON scalar, with secrets masked. None if it cannot be read.
[[nodiscard]] std::map<std::string, std::string> read_hparams(const Path& run_dir);

/// Those that an earlier release left there in clear, and so perhaps in the run's other files.
[[nodiscard]] std::vector<std::string> secrets_in_hparams(const Path& run_dir);

}  // namespace lockstep
