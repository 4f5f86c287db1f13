#include "run/checkpoints/catalog.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <ranges>

#include "base/console.h"
#include "base/text.h"
#include "run/files/layout.h"
#include "run/weights/safetensors.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view requeue_prefix = "hpc_ckpt-";

/// Runs `action`, for which a file that cannot be read is one more kind of damage.
template <typename Action>
auto reading(const Action& action) {
  try {
    return action();
  } catch (const UsageError& error) {
    throw Malformed(cause_of(error));
  }
}

Manifest read_manifest(const Path& directory) {
  const std::string text = reading([&] {
    const InputFile file(directory / manifest_name);
    if (file.size() > max_manifest_bytes) {
      throw Malformed(fmt::format("{} is larger than {} bytes", manifest_name, max_manifest_bytes));
    }
    return file.read(file.size());
  });
  try {
    return decode_manifest(text);
  } catch (const NewerFormat& newer) {
    throw UsageError(fmt::format("the checkpoint {} {}", directory.string(), newer.what()),
                     "use the newer lockstep that wrote it; if none did, its manifest is damaged, "
                     "so move the checkpoint away");
  }
}

InputFile open_listed(const Path& directory, const std::string& name, const FileDigest& digest) {
  InputFile file = reading([&] { return InputFile(directory / name); });
  if (file.size() != digest.size) {
    throw Malformed(fmt::format("{} has {} bytes, not {}", name, file.size(), digest.size));
  }
  return file;
}

Checkpoint read_files(const Path& directory, const Manifest& manifest,
                      const Progress& on_progress) {
  Checkpoint checkpoint{.step = manifest.step,
                        .epoch = manifest.epoch,
                        .for_requeue = manifest.for_requeue,
                        .monitor = manifest.monitor,
                        .score = manifest.score,
                        .trainer_json = manifest.trainer_json};
  for (const auto& listed : manifest.files) {
    const std::string& name = listed.first;
    const InputFile file = open_listed(directory, name, listed.second);
    FileDigest found;
    const auto bytes = std::make_shared<const std::string>(reading([&] {
      return file.read(file.size(), [&](std::string_view chunk) {
        found.add(chunk);
        if (on_progress) on_progress();
      });
    }));
    if (found != listed.second) throw Malformed(name + " does not match its checksum");
    checkpoint.files[Path(name).stem().string()] =
        reading([&] { return decode_safetensors(bytes, name); }).tensors;
  }
  return checkpoint;
}

CatalogEntry examine(const Path& directory, std::int64_t step) {
  CatalogEntry entry{.directory = directory, .step = step};
  try {
    if (type_of(directory) == fs::file_type::symlink) {
      throw Malformed("it is a symbolic link, and a run uses only its own checkpoints");
    }
    const Manifest& manifest = entry.manifest.emplace(read_manifest(directory));
    if (manifest.step != step) throw Malformed(fmt::format("it holds step {}", manifest.step));
    for (const auto& [name, digest] : manifest.files) open_listed(directory, name, digest);
  } catch (const Malformed& problem) {
    entry.damage = problem.what();
  }
  return entry;
}

}  // namespace

std::string checkpoint_name(std::int64_t step, bool for_requeue) {
  return fmt::format("{}step-{:09}", for_requeue ? requeue_prefix : "", step);
}

std::optional<std::int64_t> step_of_name(std::string_view name) {
  constexpr std::string_view swap = ".swap-";
  if (const std::size_t at = name.find(swap); at != std::string_view::npos) {
    if (!parse_int(name.substr(at + swap.size()))) return std::nullopt;
    name = name.substr(0, at);
  }
  const auto step = parse_int(name.substr(name.rfind('-') + 1));
  if (!step || name != checkpoint_name(*step, name.starts_with(requeue_prefix)))
    return std::nullopt;
  return step;
}

std::vector<CatalogEntry> list_checkpoints(const Path& directory, const Progress& on_progress) {
  std::vector<CatalogEntry> entries;
  for (const std::string& name : list_names(directory)) {
    const auto step = step_of_name(name);
    if (!step) continue;
    entries.push_back(examine(directory / name, *step));
    if (on_progress) on_progress();
  }
  std::ranges::stable_sort(entries, {}, [](const CatalogEntry& entry) {
    // One of unknown revision may be the latest of its step.
    return std::pair(entry.step, entry.manifest ? entry.manifest->revision : INT64_MAX);
  });
  return entries;
}

std::optional<Checkpoint> load_entry(CatalogEntry& entry, const Progress& on_progress) {
  if (!entry.manifest || !entry.damage.empty()) return std::nullopt;
  try {
    return read_files(entry.directory, *entry.manifest, on_progress);
  } catch (const Malformed& problem) {
    entry.damage = problem.what();
    return std::nullopt;
  }
}

std::optional<StoredCheckpoint> load_last_whole(std::vector<CatalogEntry>& entries,
                                                const Progress& on_progress) {
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    auto checkpoint = load_entry(*entry, on_progress);
    if (!checkpoint && !is_taken(entry->directory)) {  // A live run has pruned it for a newer one.
      entries = list_checkpoints(entry->directory.parent_path());
      return load_last_whole(entries, on_progress);
    }
    if (!checkpoint) continue;
    for (const CatalogEntry& passed : std::ranges::subrange(entries.rbegin(), entry)) {
      console::warn(fmt::format("the checkpoint {} is damaged: {}; using {} instead",
                                passed.directory.string(), passed.damage,
                                entry->directory.filename().string()));
    }
    return StoredCheckpoint{entry->directory, std::move(*checkpoint)};
  }
  return std::nullopt;
}

std::string describe_unusable(const Path& directory, const std::vector<CatalogEntry>& entries) {
  constexpr std::size_t max_listed = 4;
  std::string text = fmt::format("every checkpoint in {} is damaged", directory.string());
  for (std::size_t i = 0; i < std::min(entries.size(), max_listed); ++i) {
    const CatalogEntry& entry = entries[entries.size() - 1 - i];
    text += fmt::format("\n  {}: {}", entry.directory.filename().string(), entry.damage);
  }
  if (entries.size() > max_listed)
    text += fmt::format("\n  and {} more", entries.size() - max_listed);
  return text;
}

std::optional<Manifest> find_manifest(const Path& directory) {
  try {
    return read_manifest(directory);
  } catch (const Malformed&) {
    return std::nullopt;
  }
}

std::optional<Manifest> newest_manifest(const Path& directory) {
  if (std::error_code absent; !is_directory(directory, absent)) return std::nullopt;
  std::optional<Manifest> newest = find_manifest(directory);
  if (newest) return newest;
  for (CatalogEntry& entry : list_checkpoints(checkpoints_of(directory))) {
    if (entry.manifest) newest = std::move(entry.manifest);
  }
  return newest;
}

bool is_checkpoint(const Path& directory) {
  if (is_taken(directory / run_file::kCheckpoints)) return false;
  return is_taken(directory / manifest_name) ||
         step_of_name(resolve_path(directory).filename().string());
}

Path checkpoints_of(const Path& directory) {
  return is_taken(directory / run_file::kCheckpoints) ? directory / run_file::kCheckpoints
                                                      : directory;
}

StoredCheckpoint read_checkpoint(const Path& directory, const std::function<void()>& on_progress) {
  const std::string what_to_give =
      "give a run directory, or one of the directories in its checkpoints/";
  std::error_code error;
  if (!fs::is_directory(directory, error)) {
    if (error) {
      throw UsageError(
          fmt::format("cannot read the checkpoint {}: {}", directory.string(), error.message()),
          what_to_give);
    }
    throw UsageError(
        fmt::format("{} is a file, and a checkpoint is a directory", directory.string()),
        what_to_give + "; to start from a file of weights, use --init-weights");
  }
  if (is_checkpoint(directory)) {
    try {
      // Resolved once, since a live run may move `last` meanwhile.
      const Path resolved = resolve_path(directory);
      return {directory, read_files(resolved, read_manifest(resolved), on_progress)};
    } catch (const Malformed& problem) {
      throw UsageError(
          fmt::format("the checkpoint {} is damaged: {}", directory.string(), problem.what()),
          "copy it again, or use another; `lockstep inspect RUN_DIR` checks all of a run's");
    }
  }
  const Path checkpoints = checkpoints_of(directory);
  std::vector<CatalogEntry> entries = list_checkpoints(checkpoints, on_progress);
  if (entries.empty()) {
    throw UsageError(fmt::format("{} holds no checkpoint", directory.string()), what_to_give);
  }
  if (auto newest = load_last_whole(entries, on_progress)) return std::move(*newest);
  throw UsageError(describe_unusable(checkpoints, entries), "restore one from a copy");
}

}  // namespace lockstep
