#include "vision/files/idx.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "vision/files/data_file.h"

namespace lockstep::vision {
namespace {

struct Kind {
  std::string_view contents;
  std::uint32_t dimensions;
};
constexpr Kind kImages{.contents = "images", .dimensions = 3};
constexpr Kind kLabels{.contents = "labels", .dimensions = 1};
constexpr std::uint32_t kUnsignedBytes = 0x0800;  // The magic number, less the dimensions.

struct Header {
  std::vector<std::int64_t> sizes;
  std::uint64_t data_bytes = 1;
};

std::uint32_t read_big_endian(DataFile& file) {
  std::array<std::uint8_t, 4> bytes{};
  if (file.read(bytes) < bytes.size()) file.refuse("is truncated: it ends inside its header");
  std::uint32_t value = 0;
  for (const std::uint8_t byte : bytes) value = (value << 8U) | byte;
  return value;
}

Header read_header(DataFile& file, const Kind& kind) {
  const std::uint32_t expected = kUnsignedBytes | kind.dimensions;
  if (const std::uint32_t magic = read_big_endian(file); magic != expected) {
    file.refuse(fmt::format("is not an IDX file of 8-bit {}: it starts with {:#010x}, not {:#010x}",
                            kind.contents, magic, expected));
  }
  Header header;
  header.sizes.resize(kind.dimensions);
  for (std::int64_t& size : header.sizes) size = read_big_endian(file);

  const std::string shape = fmt::format("{}", fmt::join(header.sizes, " x "));
  for (const std::uint64_t size : header.sizes) {
    if (size == 0) file.refuse(fmt::format("holds no {}: its shape is {}", kind.contents, shape));
    if (size > DataFile::kMaxBytes / header.data_bytes) {
      file.refuse(fmt::format("claims a shape of {}, which is over the limit of {} GiB", shape,
                              DataFile::kMaxBytes >> 30U));
    }
    header.data_bytes *= size;
  }
  return header;
}

std::string image_size(const Path& images_file) {
  DataFile file(images_file);
  const Header header = read_header(file, kImages);
  return fmt::format("{} x {}", header.sizes[1], header.sizes[2]);
}

}  // namespace

ImageSet read_idx(const Path& images_file, const Path& labels_file, int classes) {
  DataFile images(images_file);
  const Header header = read_header(images, kImages);
  DataFile labels(labels_file);
  ImageSet set{.count = header.sizes[0],
               .channels = 1,
               .height = header.sizes[1],
               .width = header.sizes[2],
               .classes = classes,
               .pixels = images.read_rest(header.data_bytes),
               .labels = labels.read_rest(read_header(labels, kLabels).data_bytes)};

  if (std::ssize(set.labels) != set.count) {
    throw UsageError(fmt::format("{} holds {} images, but {} holds {} labels", images_file.string(),
                                 set.count, labels_file.string(), set.labels.size()),
                     "use the two files of one split of one dataset");
  }
  const auto bad = std::ranges::find_if(set.labels, [&](int label) { return label >= classes; });
  if (bad != set.labels.end()) {
    labels.refuse(fmt::format("gives sample {} the label {}, but the classes are 0 to {}",
                              bad - set.labels.begin(), *bad, classes - 1));
  }
  return set;
}

void check_same_idx_image_size(const Path& images_file, const Path& other_file) {
  const std::string size = image_size(images_file);
  const std::string other_size = image_size(other_file);
  if (size == other_size) return;
  throw UsageError(fmt::format("{} holds images of {}, but {} holds images of {}",
                               images_file.string(), size, other_file.string(), other_size),
                   "use the files of one dataset");
}

}  // namespace lockstep::vision
