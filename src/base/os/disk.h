#pragma once
#include <memory>
#include <string_view>

#include "base/os/files.h"

namespace lockstep {

/// Every system call by which a file or a checkpoint is replaced, so that tests can fail each one
/// in turn. A call throws Error, with the path and the system's reason. None follows a final
/// symbolic link.
class Disk {
 public:
  class File {
   public:
    virtual ~File() = default;
    virtual void append(std::string_view bytes) = 0;
    virtual void sync() = 0;
  };

  virtual ~Disk() = default;

  /// Nothing may have that name yet.
  virtual std::unique_ptr<File> create(const Path& file, Access access) = 0;
  virtual void make_directory(const Path& directory) = 0;
  virtual void sync_directory(const Path& directory) = 0;
  /// Atomically replaces `to`, if that is a file, a link or an empty directory.
  virtual void rename(const Path& from, const Path& to) = 0;
  /// Atomically swaps two names. False where the file system cannot.
  virtual bool exchange(const Path& one, const Path& other) = 0;
  /// Makes a symbolic link. False where the file system has none.
  virtual bool link(const Path& target, const Path& link) = 0;
  /// Removes a file, a link or an empty directory, if it is there.
  virtual void remove(const Path& path) = 0;
};

[[nodiscard]] Disk& real_disk();

}  // namespace lockstep
