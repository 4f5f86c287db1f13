#include "vision/files/cifar.h"

#include <fmt/format.h>

#include <array>

#include "vision/files/data_file.h"

namespace lockstep::vision {
namespace {

constexpr int kClasses = 10;
constexpr std::int64_t kChannels = 3;
constexpr std::int64_t kSide = 32;
constexpr std::size_t kImageBytes = kChannels * kSide * kSide;
constexpr std::size_t kUsualRecordsInFile = 10000;

void append_records(const Path& path, ImageSet& set) {
  DataFile file(path);
  std::array<std::uint8_t, 1 + kImageBytes> record{};  // The label comes first.
  std::int64_t records = 0;
  while (const std::size_t size = file.read(record)) {
    if (record[0] >= kClasses) {
      file.refuse(fmt::format("gives sample {} the label {}, but the classes are 0 to {}", records,
                              record[0], kClasses - 1));
    }
    if (size < record.size()) {
      file.refuse(fmt::format("is truncated: sample {} has {} of its {} bytes", records, size,
                              record.size()));
    }
    set.labels.push_back(record[0]);
    set.pixels.insert(set.pixels.end(), record.begin() + 1, record.end());
    ++records;
  }
  if (records == 0) file.refuse("holds no images");
  set.count += records;
}

}  // namespace

ImageSet read_cifar10(const std::vector<Path>& files) {
  ImageSet set{.channels = kChannels, .height = kSide, .width = kSide, .classes = kClasses};
  set.pixels.reserve(files.size() * kUsualRecordsInFile * kImageBytes);
  for (const Path& file : files) append_records(file, set);
  return set;
}

}  // namespace lockstep::vision
