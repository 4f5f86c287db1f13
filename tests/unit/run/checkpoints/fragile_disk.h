#pragma once
#include <cerrno>
#include <map>
#include <set>

#include "run/io/file_io.h"

namespace lockstep::testing {

struct PowerCut {};

enum class Fault {
  error,            ///< One call fails, as on a full disk.
  cut,              ///< Power fails. Renames have reached the disk, and unsynced files have not.
  cut_and_reorder,  ///< Also, the rename out of staging is lost unless it was synced.
};

/// Works on real files, fails at a chosen call, and knows what was never made durable.
class FragileDisk final : public Disk {
 public:
  /// A `plain` file system has neither symbolic links nor an atomic exchange.
  FragileDisk(Fault fault, int calls_before, bool plain)
      : fault_(fault), calls_left_(calls_before), plain_(plain) {}

  [[nodiscard]] bool struck() const { return calls_left_ < 0; }

  /// Leaves what a machine would find after losing power now.
  void lose_unsynced() {
    for (const auto& [file, size] : synced_sizes_) {
      if (is_taken(file)) std::filesystem::resize_file(file, size);
    }
    for (const Path& file : unsynced_names_) std::filesystem::remove(file);
    if (fault_ != Fault::cut_and_reorder) return;
    for (const auto& [from, to] : unsynced_commits_) {
      if (is_taken(to)) std::filesystem::rename(to, from);
    }
  }

  std::unique_ptr<File> create(const Path& file, Access access) override {
    call(file);
    synced_sizes_[file] = 0;
    unsynced_names_.insert(file);
    return std::make_unique<FragileFile>(*this, file, access);
  }

  void make_directory(const Path& directory) override {
    call(directory);
    real_disk().make_directory(directory);
  }

  void sync_directory(const Path& directory) override {
    call(directory);
    std::erase_if(unsynced_names_,
                  [&](const Path& name) { return name.parent_path() == directory; });
    std::erase_if(unsynced_commits_,
                  [&](const auto& commit) { return commit.second.parent_path() == directory; });
  }

  void rename(const Path& from, const Path& to) override {
    call(to);
    real_disk().rename(from, to);
    unsynced_names_.erase(from);
    const auto moved = [&](const Path& path) {
      return path == from ? to : path.parent_path() == from ? to / path.filename() : path;
    };
    for (const auto& [file, size] : std::exchange(synced_sizes_, {})) {
      synced_sizes_[moved(file)] = size;
    }
    for (const Path& name : std::exchange(unsynced_names_, {})) unsynced_names_.insert(moved(name));
    if (from.filename().string().starts_with(".staging-") &&
        type_of(to) == std::filesystem::file_type::directory) {
      unsynced_commits_[from] = to;
    }
  }

  bool exchange(const Path& one, const Path& other) override {
    if (plain_) return false;
    call(other);
    return real_disk().exchange(one, other);
  }

  bool link(const Path& target, const Path& link) override {
    if (plain_) return false;
    call(link);
    return real_disk().link(target, link);
  }

  void remove(const Path& path) override {
    call(path);
    real_disk().remove(path);
  }

 private:
  class FragileFile final : public File {
   public:
    FragileFile(FragileDisk& disk, const Path& path, Access access)
        : disk_(disk), path_(path), real_(real_disk().create(path, access)) {}
    void append(std::string_view bytes) override {
      disk_.call(path_);
      real_->append(bytes);
    }
    void sync() override {
      disk_.call(path_);
      disk_.synced_sizes_.erase(path_);
    }

   private:
    FragileDisk& disk_;
    Path path_;
    std::unique_ptr<File> real_;
  };

  void call(const Path& path) {
    const bool now = calls_left_-- == 0;
    if (fault_ != Fault::error && struck()) throw PowerCut{};
    if (!now) return;
    errno = ENOSPC;
    throw_file_error("write", path);
  }

  Fault fault_;
  int calls_left_;
  bool plain_;
  std::map<Path, std::uintmax_t> synced_sizes_;
  std::set<Path> unsynced_names_;
  std::map<Path, Path> unsynced_commits_;
};

}  // namespace lockstep::testing
