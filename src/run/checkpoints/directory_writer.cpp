#include "run/checkpoints/directory_writer.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <cmath>

#include "base/console.h"
#include "run/checkpoints/catalog.h"
#include "run/weights/safetensors.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view staging_prefix = ".staging-";
constexpr std::string_view pruned_prefix = ".pruned-";

Path with_prefix(std::string_view prefix, const Path& entry) {
  return entry.parent_path() / (std::string(prefix) + entry.filename().string());
}

/// The first of STEM-1, STEM-2, ... that is free.
Path numbered(const std::string& stem) {
  for (int number = 1;; ++number) {
    Path path = fmt::format("{}-{}", stem, number);
    if (!is_taken(path)) return path;
  }
}

Path free_name(const Path& wanted) { return is_taken(wanted) ? numbered(wanted.string()) : wanted; }

/// For clearing up after a failure, which stays the one that is reported.
template <typename Action>
void attempt(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    console::record(cause_of(error));
  }
}

Manifest write_tensor_files(Disk& disk, const Path& directory, const Checkpoint& checkpoint,
                            const Progress& on_progress) {
  Manifest manifest{.step = checkpoint.step,
                    .epoch = checkpoint.epoch,
                    .for_requeue = checkpoint.for_requeue,
                    .is_interim = checkpoint.is_interim,
                    .monitor = checkpoint.monitor,
                    .trainer_json = checkpoint.trainer_json};
  if (checkpoint.score && std::isfinite(*checkpoint.score)) manifest.score = checkpoint.score;
  for (const auto& [stem, tensors] : checkpoint.files) {
    const std::string name = stem + ".safetensors";
    if (!is_tensor_file_name(name)) {
      throw Malformed(fmt::format("'{}' is not a plain file name", printable(stem)));
    }
    TensorFile file{.tensors = tensors};
    // People deploy this file by itself.
    if (name == model_file_name) file.metadata = metadata_in(checkpoint.trainer_json);
    const auto note = [&, &digest = manifest.files[name]](std::string_view chunk) {
      digest.add(chunk);
      if (on_progress) on_progress();
    };
    write_streamed(disk, directory / name,
                   [&](const ByteSink& sink) { stream_safetensors(file, sink); },
                   {.on_chunk = note});
  }
  return manifest;
}

}  // namespace

DirectoryWriter::DirectoryWriter(Disk& disk, Path parent, Progress on_progress)
    : disk_(disk), parent_(std::move(parent)), on_progress_(std::move(on_progress)) {}

DirectoryWriter::Published DirectoryWriter::publish(const Checkpoint& checkpoint,
                                                    const std::string& name,
                                                    const std::function<void(Manifest&)>& finish,
                                                    const std::function<void()>& before_commit) {
  const Path target = parent_ / name;
  const Path staging = with_prefix(staging_prefix, target);
  make_durable_directory(resolve_path(parent_));
  remove_staging(staging);
  try {
    disk_.make_directory(staging);
    Published published{.manifest = write_tensor_files(disk_, staging, checkpoint, on_progress_)};
    if (finish) finish(published.manifest);
    const std::string text = encode_manifest(published.manifest);
    write_streamed(disk_, staging / manifest_name, [&](const ByteSink& sink) { sink(text); });
    disk_.sync_directory(staging);
    if (before_commit) before_commit();
    published.displaced = take_name(staging, target);
    sync();
    return published;
  } catch (const Malformed& problem) {
    attempt([&] { remove_staging(staging); });
    throw Error(fmt::format("cannot save {}: {}", target.string(), problem.what()),
                "keep large or deeply nested state in tensors");
  } catch (...) {
    attempt([&] { remove_staging(staging); });
    throw;
  }
}

void DirectoryWriter::make_durable_directory(const Path& directory) {
  if (is_taken(directory) || !directory.has_relative_path()) return;
  make_durable_directory(directory.parent_path());
  disk_.make_directory(directory);
  disk_.sync_directory(directory.parent_path());
}

std::optional<Path> DirectoryWriter::take_name(const Path& staging, const Path& target) {
  if (!is_taken(target)) {
    disk_.rename(staging, target);
    return std::nullopt;
  }
  // A rename cannot replace a directory. Both copies keep names that the catalog lists.
  const std::string swap_stem = target.string() + ".swap";
  Path incoming = numbered(swap_stem);
  disk_.rename(staging, incoming);
  sync();
  if (disk_.exchange(incoming, target)) return incoming;
  Path outgoing = numbered(swap_stem);
  disk_.rename(target, outgoing);
  try {
    disk_.rename(incoming, target);
  } catch (const Error&) {
    attempt([&] { disk_.rename(outgoing, target); });
    throw;
  }
  return outgoing;
}

void DirectoryWriter::point_link(const std::string& name, const Path& target) {
  const Path link = parent_ / name;
  std::error_code not_a_link;
  if (fs::read_symlink(link, not_a_link) == target.filename()) return;
  // `scp -r` and `cp -L` turn links into directories.
  if (not_a_link && is_taken(link)) set_aside(link, "should be a symbolic link");
  const Path staging = with_prefix(staging_prefix, link);
  if (disk_.link(target.filename(), staging)) {
    disk_.rename(staging, link);
  } else if (!not_a_link) {
    disk_.remove(link);  // No link is better than a wrong one.
  }
}

void DirectoryWriter::set_aside(const Path& entry, const std::string& reason) {
  const std::string name = entry.filename().string();
  const Path aside = free_name(
      with_prefix(set_aside_prefix, parent_ / (name.starts_with('.') ? name.substr(1) : name)));
  disk_.rename(entry, aside);
  console::warn(
      fmt::format("{} {}; it is now {}", entry.string(), reason, aside.filename().string()));
}

void DirectoryWriter::discard(const Path& directory) {
  // Hidden first, so that a half-deleted checkpoint never passes for a damaged one.
  const Path doomed = free_name(with_prefix(pruned_prefix, directory));
  disk_.rename(directory, doomed);
  sync();
  finish_discard(doomed);
}

void DirectoryWriter::finish_discard(const Path& doomed) {
  if (type_of(doomed) != fs::file_type::directory) return;
  if (const auto manifest = find_manifest(doomed)) {
    for (const auto& [name, digest] : manifest->files) {
      disk_.remove(doomed / name);
      if (on_progress_) on_progress_();
    }
    disk_.remove(doomed / manifest_name);
  }
  if (list_names(doomed).empty()) {
    disk_.remove(doomed);
  } else {
    set_aside(doomed, "holds files that lockstep did not write");
  }
}

void DirectoryWriter::remove_staging(const Path& staging) {
  if (!is_taken(staging)) return;
  if (type_of(staging) == fs::file_type::directory) {
    for (const std::string& name : list_names(staging)) {
      if (name == manifest_name || is_tensor_file_name(name)) disk_.remove(staging / name);
    }
    if (!list_names(staging).empty()) {
      set_aside(staging, "holds files that lockstep did not write");
      return;
    }
  }
  disk_.remove(staging);
}

void DirectoryWriter::remove_stale() {
  for (const std::string& name : list_names(parent_)) {
    if (name.starts_with(staging_prefix)) remove_staging(parent_ / name);
    if (name.starts_with(pruned_prefix)) attempt([&] { finish_discard(parent_ / name); });
  }
}

void write_checkpoint(const Path& directory, const Checkpoint& checkpoint,
                      const std::function<void()>& on_progress, Disk* disk) {
  const Path target = resolve_path(directory);
  const std::optional<Manifest> old = find_manifest(target);
  const bool empty = type_of(target) == fs::file_type::directory && list_names(target).empty();
  if (is_taken(target) && !old && !empty) {
    throw UsageError(fmt::format("{} exists, and is not a checkpoint", directory.string()),
                     "save to a new path, or move that away");
  }
  Disk& used = disk != nullptr ? *disk : real_disk();
  DirectoryWriter writer(used, target.parent_path(), on_progress);
  const auto displaced = writer.publish(checkpoint, target.filename().string(), {}, {}).displaced;
  if (!displaced) return;
  // What the user keeps beside the checkpoint's own files stays at its path.
  for (const std::string& name : list_names(*displaced)) {
    const bool ours = old && old->files.contains(name);
    if (!ours && !is_taken(target / name)) used.rename(*displaced / name, target / name);
  }
  writer.discard(*displaced);
}

}  // namespace lockstep
