#include "run/files/output_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>

#include "run/checkpoints/catalog.h"
#include "run/files/layout.h"

namespace lockstep {
namespace {

/// A run would replace, prune or misread a stranger under these names, even one that came first.
/// report.html is left out, since `lockstep report` writes it too.
constexpr auto kNamesOfARun = std::to_array<std::string_view>(
    {run_file::kLock, run_file::kCheckpoints, run_file::kClassAccuracy, run_file::kConfusionMatrix,
     run_file::kHparams, run_file::kLogs, run_file::kMetrics, "mlflow", run_file::kModel,
     run_file::kRunInfo, run_file::kSkippedImages, run_file::kSummary, run_file::kSystem,
     "tensorboard"});

bool has_held_a_run(const Path& directory) {
  return std::ranges::any_of(std::array{run_file::kLock, run_file::kHparams, run_file::kSummary},
                             [&](const char* name) { return is_taken(directory / name); });
}

/// "a checkpoint" or "the run in DIRECTORY", if `file` is part of one or would become so.
std::optional<std::string> owner_of_name(const Path& file) {
  const auto manifest = find_manifest(file.parent_path());
  if (manifest && (file.filename() == manifest_name || manifest->files.contains(file.filename()))) {
    return "a checkpoint";
  }
  for (Path part = file; part.has_relative_path(); part = part.parent_path()) {
    if (std::ranges::count(kNamesOfARun, part.filename().string()) > 0 &&
        has_held_a_run(part.parent_path())) {
      return "the run in " + part.parent_path().string();
    }
  }
  return std::nullopt;
}

}  // namespace

OutputFile::OutputFile(Path path, OutputKind kind, bool force, const Path& source)
    : path_(std::move(path)), kind_(std::move(kind)), force_(force), checked_(version()) {
  if (std::error_code absent; !force_ && equivalent(path_, source, absent)) {
    refuse("is both the source and the output");
  }
  check();
}

void OutputFile::write(const ByteSource& bytes) const {
  if (version() != checked_) check();
  const Path target = resolve_output(path_);
  make_directories(target.parent_path());
  replace_streamed(real_disk(), target, bytes);
}

void OutputFile::write(std::string_view bytes) const {
  write(ByteSource([&](const ByteSink& sink) { sink(bytes); }));
}

std::optional<OutputFile::Version> OutputFile::version() const {
  std::error_code absent;
  const Version found{file_size(path_, absent), last_write_time(path_, absent)};
  return absent ? std::nullopt : std::optional(found);
}

void OutputFile::check() const {
  const Path target = resolve_output(path_);
  if (force_) return;
  if (const auto owner = owner_of_name(target)) refuse("is part of " + *owner);
  if (!is_taken(target)) return;
  if (const InputFile file(target); file.size() > 0 && !kind_.recognises(file)) {
    refuse(fmt::format("is not {}, and the output would replace it", kind_.name));
  }
}

void OutputFile::refuse(const std::string& reason) const {
  throw UsageError(path_.string() + " " + reason,
                   "write to another place, or add --force to replace it");
}

}  // namespace lockstep
