#include "vision/files/data_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace lockstep::vision {
namespace {

constexpr unsigned kBufferBytes = 128U << 10U;
constexpr std::uint64_t kChunkBytes = 1U << 20U;  // Zeroed, then filled while still in cache.
constexpr std::uint64_t kMostReserved = 256U << 20U;

[[noreturn]] void throw_unreadable(const Path& path) {
  const std::string reason = std::generic_category().message(errno);
  throw UsageError(fmt::format("cannot read {}: {}", path.string(), reason),
                   "check the path and its permissions");
}

}  // namespace

DataFile::DataFile(Path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) throw_unreadable(path_);
  gzbuffer(file_.get(), kBufferBytes);
}

std::size_t DataFile::read(std::span<std::uint8_t> bytes) {
  const std::size_t count = gzfread(bytes.data(), 1, bytes.size(), file_.get());
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw_unreadable(path_);
  if (status == Z_BUF_ERROR) refuse("is truncated: its compressed data ends early");
  if (status != Z_OK) refuse("is damaged: its compressed data is invalid");
  bytes_read_ += count;
  if (bytes_read_ > kMaxBytes) refuse(fmt::format("is over the limit of {} GiB", kMaxBytes >> 30U));
  return count;
}

std::vector<std::uint8_t> DataFile::read_rest(std::uint64_t size) {
  std::vector<std::uint8_t> bytes;
  bytes.reserve(std::min(size, kMostReserved));
  while (bytes.size() < size) {
    const std::size_t start = bytes.size();
    bytes.resize(std::min(size, start + kChunkBytes));
    const std::size_t end = start + read(std::span(bytes).subspan(start));
    if (end < bytes.size()) {
      refuse(fmt::format(
          "is truncated: it holds {} of the {} bytes of data that its header promises", end, size));
    }
  }
  if (std::array<std::uint8_t, 1> extra{}; read(extra) != 0) {
    refuse(fmt::format("holds more than the {} bytes of data that its header promises", size));
  }
  return bytes;
}

void DataFile::refuse(const std::string& problem) const {
  throw UsageError(path_.string() + " " + problem, "replace it with a sound copy from the dataset");
}

}  // namespace lockstep::vision
