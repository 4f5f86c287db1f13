#include "vision/images/image_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "vision/images/codecs/decoder.h"

namespace lockstep::vision {

std::string read_image_file(const Path& file, std::int64_t wanted) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer for ever.
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd && is_fault_of_file(errno)) {
    throw BadImage("it cannot be opened: " + std::generic_category().message(errno));
  }
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) != 0) throw_file_error("read", file);
  if (!S_ISREG(status.st_mode)) throw BadImage("it is not a regular file");
  if (status.st_size > kMaxFileBytes) {
    throw BadImage(
        fmt::format("its {} bytes are past the limit of {}", status.st_size, kMaxFileBytes));
  }
  return read_part(fd.get(), file, 0, std::min<std::int64_t>(status.st_size, wanted));
}

bool is_fault_of_file(int error) {
  return error == ENOENT || error == EACCES || error == ELOOP || error == ENOTDIR;
}

std::string read_part(int fd, const Path& file, std::int64_t offset, std::int64_t count) {
  std::string bytes(count, '\0');
  for (std::int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t got = ::pread(fd, bytes.data() + done, bytes.size() - done, offset + done);
    if (got < 0 && errno != EINTR) throw_file_error("read", file);
    if (got == 0) bytes.resize(done);
    if (got > 0) done += got;
  }
  return bytes;
}

}  // namespace lockstep::vision
