#pragma once
#include <string>
#include <vector>

#include "base/os/files.h"

namespace lockstep {

/// A fresh secret, kept in a file that only this user can read for as long as this object lives.
///
/// The file's name is random too, and peers ask for it only once it is written. So no two
/// processes race to make it, nobody can plant it, and NFS has not cached that it is missing.
class SecretFile {
 public:
  /// Writes a copy in each directory. One that cannot hold a private file is passed over.
  explicit SecretFile(const std::vector<Path>& directories);
  SecretFile(const SecretFile&) = delete;
  SecretFile& operator=(const SecretFile&) = delete;
  ~SecretFile();

  /// Not secret.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& secret() const { return secret_; }

 private:
  void write_copy(const Path& directory);

  std::string name_;
  std::string secret_;
  std::vector<Path> files_;
};

/// The secret of that name, if one of `directories` has it in a file that is this user's alone;
/// else empty. `name` may come from anyone.
[[nodiscard]] std::string read_secret(const std::vector<Path>& directories,
                                      const std::string& name);

}  // namespace lockstep
