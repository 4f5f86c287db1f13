#include "run/directory/finished_model.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <set>

#include "base/console.h"
#include "run/checkpoints/directory_writer.h"
#include "run/files/layout.h"
#include "run/files/summary.h"
#include "run/io/file_io.h"

namespace lockstep {
namespace {

constexpr const char* kNewRunRemedy =
    "choose a new --run-dir (--init-weights carries the weights over)";

/// With no checkpoint to compare with, hparams.json tells what was trained.
std::string changes_since_last_start(const Path& run_dir, const Settings& settings) {
  static const std::set<std::string> also = {"batch-size", "ckpt-path", "global-batch-size",
                                             "init-weights", "seed"};
  std::string changes;
  for (const auto& [name, before] : read_hparams(run_dir)) {
    const auto now = settings.find(name);
    if (now == settings.end() || now->second.json == before) continue;
    if (now->second.shapes_training || also.contains(name)) {
      changes += fmt::format("\n  --{} was {} and is now {}", name, before, now->second.json);
    }
  }
  return changes;
}

void copy_results_aside(const Path& run_dir) {
  std::uint32_t checksum = 0;
  const InputFile model(run_dir / run_file::kModel);
  const std::string weights = model.read(
      model.size(), [&](std::string_view chunk) { checksum = crc32_of(chunk, checksum); });
  const Path aside = run_dir / fmt::format("{}model-{:08x}", set_aside_prefix, checksum);
  if (is_taken(aside / run_file::kModel)) return;
  make_directories(aside);
  for (const char* const name : {run_file::kSummary, run_file::kHparams, run_file::kMetrics}) {
    if (!is_taken(run_dir / name)) continue;
    const InputFile file(run_dir / name);
    replace_file(aside / name, file.read(file.size()));
  }
  replace_file(aside / run_file::kModel, weights);  // Last, since it marks the copy as whole.
  sync_path(run_dir);
  console::warn(fmt::format("training starts from before the finished model in {}; {} keeps that",
                            run_dir.string(), aside.string()));
}

}  // namespace

void protect_finished_model(const Path& run_dir, const FitIntent& fit, const Settings& settings) {
  const bool is_own = fit.kind == StartKind::kResumed || fit.kind == StartKind::kRewound;
  const std::string changes = is_own ? "" : changes_since_last_start(run_dir, settings);
  if (!is_taken(run_dir / run_file::kModel)) {
    if (changes.empty()) return;
    return console::warn(
        "the last start in " + run_dir.string() +
        " left no checkpoint, so this is a new run, and a different one:" + changes);
  }
  const std::optional<RunSummary> summary = read_summary(run_dir);
  const bool has_ended =
      summary && summary->status != "stopped" && !summary->weights_sha256.empty();
  // A later start, which has removed the finished one's summary, has been through here itself.
  if (has_ended ? is_own && summary->step <= fit.first_step : fit.kind == StartKind::kResumed)
    return;

  if (!changes.empty()) {
    throw UsageError(fmt::format("{} holds a finished model, which other training would replace:{}",
                                 run_dir.string(), changes),
                     kNewRunRemedy);
  }
  if (has_ended && fit.kind != StartKind::kRewound &&
      fit.planned_steps.value_or(summary->step) < summary->step) {
    throw UsageError(
        fmt::format("{} holds a finished model of step {}, which has no checkpoint; this command "
                    "would replace it with one of step {}",
                    run_dir.string(), summary->step, std::max(fit.first_step, *fit.planned_steps)),
        kNewRunRemedy);
  }
  copy_results_aside(run_dir);
}

}  // namespace lockstep
