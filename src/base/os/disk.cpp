#include "base/os/disk.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "base/os/write_fence.h"

namespace lockstep {
namespace {

/// While one lives, a write past `ulimit -f` fails with EFBIG and does not end the process.
class SizeSignalShield {
 public:
  SizeSignalShield() {
    sigemptyset(&signal_);
    sigaddset(&signal_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signal_, &previous_);
  }
  SizeSignalShield(const SizeSignalShield&) = delete;
  SizeSignalShield& operator=(const SizeSignalShield&) = delete;
  ~SizeSignalShield() {
    const timespec no_wait{};
    sigtimedwait(&signal_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  sigset_t signal_{};
  sigset_t previous_{};
};

bool is_unsupported(int error) {
  return error == EINVAL || error == ENOSYS || error == ENOTSUP || error == EPERM;
}

class RealFile final : public Disk::File {
 public:
  RealFile(Path path, Access access) : path_(std::move(path)) {
    WriteFence::pass(path_);
    fd_ = UniqueFd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          access == Access::kOwner ? 0600 : 0666));
    if (!fd_) throw_file_error("write", path_);
  }

  void append(std::string_view bytes) override {
    const SizeSignalShield shield;
    write_all(fd_.get(), bytes, path_);
  }

  void sync() override {
    while (::fsync(fd_.get()) != 0 && errno != EINVAL && errno != ENOTSUP) {
      if (errno != EINTR) throw_file_error("write", path_);
    }
  }

 private:
  Path path_;
  UniqueFd fd_;
};

class RealDisk final : public Disk {
 public:
  std::unique_ptr<File> create(const Path& file, Access access) override {
    return std::make_unique<RealFile>(file, access);
  }

  void make_directory(const Path& directory) override {
    WriteFence::pass(directory);
    if (::mkdir(directory.c_str(), 0777) != 0) throw_file_error("create the directory", directory);
  }

  void sync_directory(const Path& directory) override { sync_path(directory); }

  void rename(const Path& from, const Path& to) override {
    WriteFence::pass(to);
    if (::rename(from.c_str(), to.c_str()) != 0) throw_file_error("rename something to", to);
  }

  bool exchange(const Path& one, const Path& other) override {
    WriteFence::pass(other);
    // File systems refuse this in many ways. A real fault shows again in the plain renames.
    return ::renameat2(AT_FDCWD, one.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE) == 0;
  }

  bool link(const Path& target, const Path& link) override {
    WriteFence::pass(link);
    if (::symlink(target.c_str(), link.c_str()) == 0) return true;
    // SMB mounts without links answer EACCES or EIO.
    if (is_unsupported(errno) || errno == EACCES || errno == EIO) return false;
    throw_file_error("create the link", link);
  }

  void remove(const Path& path) override {
    WriteFence::pass(path);
    if (std::remove(path.c_str()) != 0 && errno != ENOENT) throw_file_error("remove", path);
  }
};

}  // namespace

Disk& real_disk() {
  static auto* const disk = new RealDisk;  // Never destroyed: a save may be under way at exit.
  return *disk;
}

}  // namespace lockstep
