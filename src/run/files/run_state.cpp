#include "run/files/run_state.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>

#include "base/os/file_time.h"
#include "base/text.h"
#include "run/files/layout.h"
#include "run/loggers/provenance.h"

namespace lockstep {
namespace {

constexpr int kMostLevels = 3;
/// Where the lock cannot tell, a run that has written nothing for this long is taken for dead.
constexpr double kLongestSilence = 120;
constexpr std::array kLiveFiles = {run_file::kMetrics, run_file::kSystem, run_file::kRunInfo,
                                   run_file::kSummary, "logs/rank-0.log"};

void add_runs(const Path& directory, int levels, std::vector<Path>& runs) {
  if (is_run_directory(directory)) {
    runs.push_back(directory);
    return;
  }
  std::error_code unreadable;
  if (levels == 0) return;
  for (const auto& entry : std::filesystem::directory_iterator(directory, unreadable)) {
    if (entry.is_directory(unreadable) && !entry.path().filename().string().starts_with('.')) {
      add_runs(entry.path(), levels - 1, runs);
    }
  }
}

/// A later fit's directory has no lock of its own.
Path locked_directory(const Path& run_dir) {
  std::error_code error;
  const Path real = canonical(run_dir, error);
  const bool is_later_fit =
      real.filename().string().starts_with("fit-") && !exists(real / run_file::kLock, error);
  return is_later_fit ? real.parent_path() : run_dir;
}

}  // namespace

bool is_run_directory(const Path& directory) {
  const auto has = [&](const char* name) { return modified_at(directory / name) != 0; };
  return std::ranges::any_of(kLiveFiles, has) || has(run_file::kHparams);
}

void check_run_directory(const Path& directory) {
  if (std::error_code absent; !is_directory(directory, absent)) {
    throw UsageError(fmt::format("there is no directory {}", directory.string()),
                     "name the directory that was the run's --run-dir");
  }
  if (is_run_directory(directory) || modified_at(directory / run_file::kLock) != 0) return;
  const std::vector<Path> runs = find_runs(directory);
  throw UsageError(fmt::format("{} is not a run directory", directory.string()),
                   runs.empty()
                       ? "name the directory that was the run's --run-dir"
                       : fmt::format("it holds {}; name one, such as {}",
                                     count_of(std::ssize(runs), "run"), runs.back().string()));
}

std::vector<Path> find_runs(const Path& directory) {
  std::vector<Path> runs;
  add_runs(directory, kMostLevels, runs);
  std::ranges::sort(runs);
  return runs;
}

std::string directory_name(const Path& directory) {
  return (absolute(directory) / "").lexically_normal().parent_path().filename();
}

std::vector<Path> fits_of(const Path& run_dir) {
  std::vector<Path> fits = {run_dir};
  const auto next = [&] { return run_dir / fmt::format("fit-{}", fits.size() + 1); };
  while (is_run_directory(next())) fits.push_back(next());
  return fits;
}

Path current_fit(const Path& run_dir) {
  const std::vector<Path> fits = fits_of(run_dir);
  return *std::find_if(fits.begin(), fits.end() - 1,
                       [](const Path& fit) { return read_run_state(fit).status != "finished"; });
}

RunState diagnose_life(const LifeSigns& signs) {
  RunState state{
      .holder = signs.lock.holder,
      .silent_seconds = std::max(0.0, signs.now - std::max(signs.written_at, signs.locked_at))};
  // A start removes the last one's summary only once it has loaded its data.
  const bool superseded = signs.lock.held && signs.summary_at < signs.locked_at;
  if (!superseded) state.summary = signs.summary;
  if (!state.summary && !signs.lock.held && signs.lock.holder.empty()) {
    state.status = "unknown";
    return state;
  }
  state.certain = signs.lock.conclusive || state.summary.has_value();
  state.alive = signs.lock.held || (!state.certain && state.silent_seconds < kLongestSilence);
  const char* const unended = state.alive ? "running" : "lost";
  state.status = state.summary ? state.summary->status : unended;
  return state;
}

RunState read_run_state(const Path& run_dir) {
  // The lock comes first: a run that ends in between has written its summary by then.
  const Path root = locked_directory(run_dir);
  LifeSigns signs{.lock = look_at_lock(root),
                  .locked_at = modified_at(root / run_file::kLock),
                  .summary = read_summary(run_dir),
                  .summary_at = modified_at(run_dir / run_file::kSummary),
                  .now = unix_seconds()};
  for (const char* const name : kLiveFiles) {
    signs.written_at = std::max(signs.written_at, modified_at(run_dir / name));
  }
  return diagnose_life(signs);
}

}  // namespace lockstep
