#include "vision/images/codecs/decoder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/text.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::image {
namespace {

using namespace std::string_view_literals;

bool has_at(std::string_view bytes, std::size_t offset, std::string_view mark) {
  return bytes.size() >= offset && bytes.substr(offset).starts_with(mark);
}

/// Why none of the decoders takes these bytes.
std::string refusal_of(std::string_view bytes) {
  const auto unsupported = [](std::string_view format) {
    return fmt::format("its format, {}, is not supported; convert it to JPEG or PNG", format);
  };
  if (bytes.empty()) return "the file is empty";
  if (has_at(bytes, 4, "ftypavi")) return unsupported("AVIF");
  for (const std::string_view brand : {"ftyphei", "ftyphev", "ftypmif1", "ftypmsf1"}) {
    if (has_at(bytes, 4, brand)) return unsupported("HEIC");
  }
  if (bytes.starts_with("GIF8")) return unsupported("GIF");
  if (bytes.starts_with("\xff\x0a") || has_at(bytes, 4, "JXL ")) return unsupported("JPEG XL");
  if (has_at(bytes, 4, "jP  ")) return unsupported("JPEG 2000");
  if (bytes.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer, not an image; run git lfs pull";
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (trim(bytes.substr(0, 256)).starts_with('<')) return "it holds HTML or XML, not an image";
  return "it is not a JPEG, PNG, WebP, BMP, TIFF or binary PPM or PGM image";
}

}  // namespace

Size checked_size(std::int64_t width, std::int64_t height) {
  if (width < 1 || height < 1) throw BadImage(fmt::format("its size is {} x {}", width, height));
  if (std::max(width, height) > kMaxSide || width * height > kMaxPixels) {
    throw BadImage(fmt::format("its {} x {} pixels are past the limit of {} in all and {} a side",
                               width, height, kMaxPixels, kMaxSide));
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void throw_truncated(std::string_view format) {
  throw BadImage(fmt::format("the {} file is truncated", format));
}

void throw_undecodable(std::string_view format, std::string_view detail) {
  throw BadImage(fmt::format("the {} data cannot be decoded ({})", format, detail));
}

Decoder open_image(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return open_jpeg(bytes);
  if (bytes.starts_with("\x89PNG")) return open_png(bytes);
  if (bytes.starts_with("RIFF") && has_at(bytes, 8, "WEBP")) return open_webp(bytes);
  if (bytes.starts_with("BM")) return open_bmp(bytes);
  if (bytes.starts_with("P5") || bytes.starts_with("P6")) return open_pnm(bytes);
  for (const std::string_view mark : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (bytes.starts_with(mark)) return open_tiff(bytes);
  }
  throw BadImage(refusal_of(bytes));
}

std::string read_image_file(const Path& file) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer for ever.
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd && (errno == ENOENT || errno == EACCES || errno == ELOOP || errno == ENOTDIR)) {
    throw BadImage("it cannot be opened: " + std::generic_category().message(errno));
  }
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) != 0) throw_file_error("read", file);
  if (!S_ISREG(status.st_mode)) throw BadImage("it is not a regular file");
  if (status.st_size > kMaxFileBytes) {
    throw BadImage(
        fmt::format("its {} bytes are past the limit of {}", status.st_size, kMaxFileBytes));
  }
  std::string bytes(status.st_size, '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::read(fd.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno != EINTR) throw_file_error("read", file);
    if (count == 0) bytes.resize(done);
    if (count > 0) done += count;
  }
  return bytes;
}

void check_image(std::string_view bytes) {
  const Decoder decoder = open_image(bytes);
  const int reduction = decoder.header.max_reduction;
  const Size size = reduced(decoder.header.size, reduction);
  decoder.decode({0, 0, size.width, size.height}, reduction);
}

}  // namespace lockstep::image
