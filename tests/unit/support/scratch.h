#pragma once
#include <fstream>
#include <string_view>

#include "base/hash.h"
#include "base/os/files.h"

namespace lockstep::testing {

/// A new directory that is removed with all that it holds.
class Scratch {
 public:
  Scratch() { make_directories(path_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Path operator/(const Path& name) const { return path_ / name; }

  /// Creates the file `name`, and its directories.
  Path write(const Path& name, std::string_view bytes) const {  // NOLINT(modernize-use-nodiscard)
    make_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

 private:
  Path path_ = std::filesystem::temp_directory_path() / ("lockstep-test-" + random_hex(8));
};

}  // namespace lockstep::testing
