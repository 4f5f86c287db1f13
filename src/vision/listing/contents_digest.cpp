#include "vision/listing/contents_digest.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <vector>

#include "base/hash.h"
#include "vision/images/image_file.h"

namespace lockstep::vision {
namespace {

constexpr std::int64_t kFilesSized = 1 << 20;
constexpr std::int64_t kFilesRead = 1024;
constexpr std::int64_t kPieces = 4;  ///< Of each file that is read.
constexpr std::int64_t kPieceBytes = 16'384;
/// A network file system answers many requests in the time of one.
constexpr std::size_t kRequestsAtOnce = 16;

/// A file that cannot be used counts as empty: reading it as an image will say why.
std::int64_t size_of_file(const Path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) == 0) return S_ISREG(status.st_mode) ? status.st_size : 0;
  if (!is_fault_of_file(errno)) throw_file_error("read", file);
  return 0;
}

/// Evenly spaced pieces from the first byte to the last, which cover the whole of a small file.
std::string pieces_of_file(const Path& file) {
  const std::int64_t size = size_of_file(file);
  if (size == 0) return {};
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd && is_fault_of_file(errno)) return {};
  if (!fd) throw_file_error("read", file);
  if (size <= kPieces * kPieceBytes) return read_part(fd.get(), file, 0, size);
  std::string pieces;
  for (std::int64_t i = 0; i < kPieces; ++i) {
    pieces += read_part(fd.get(), file, (size - kPieceBytes) * i / (kPieces - 1), kPieceBytes);
  }
  return pieces;
}

/// A digest of what `describe` says of each file.
template <typename Describe>
std::string digest_files(const Listing& listing, const std::vector<std::int64_t>& indices,
                         Describe describe) {
  const auto digest_share = [&](std::size_t share) {
    Sha256 hash;
    const std::size_t end = indices.size() * (share + 1) / kRequestsAtOnce;
    for (std::size_t i = indices.size() * share / kRequestsAtOnce; i < end; ++i) {
      hash.update(describe(listing.path(indices[i])));
    }
    return hash.hex();
  };
  std::vector<std::future<std::string>> shares(kRequestsAtOnce);
  for (std::size_t i = 0; i < shares.size(); ++i) {
    shares[i] = std::async(std::launch::async, digest_share, i);
  }
  std::string digests;
  for (auto& share : shares) digests += share.get();
  return digests;
}

}  // namespace

std::string contents_digest(const Listing& listing) {
  std::vector<std::int64_t> read = listing.sample(kFilesRead);
  // Swapping two small classes whose files are all of one size must not escape the sample.
  for (std::int64_t i = 1; i < listing.size(); ++i) {
    if (listing.label(i) != listing.label(i - 1)) read.push_back(i);
  }
  Sha256 hash;
  hash.update(listing.fingerprint());
  hash.update(digest_files(listing, listing.sample(kFilesSized), [](const Path& file) {
    return std::to_string(size_of_file(file)) + ' ';
  }));
  hash.update(digest_files(listing, read, pieces_of_file));
  return hash.hex().substr(0, 16);
}

}  // namespace lockstep::vision
