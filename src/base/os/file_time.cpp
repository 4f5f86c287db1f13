#include "base/os/file_time.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace lockstep {

// It is opened since NFS answers a plain stat from its cache.
double modified_at(const Path& file) {
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat found{};
  if (!fd || ::fstat(fd.get(), &found) != 0) return 0;
  return static_cast<double>(found.st_mtim.tv_sec) +
         (static_cast<double>(found.st_mtim.tv_nsec) / 1e9);
}

}  // namespace lockstep
