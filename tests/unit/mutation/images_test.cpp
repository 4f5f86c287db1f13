#include <lockstep/error.h>

#include "mutation/mutations.h"
#include "run/io/file_io.h"
#include "support/scratch.h"
#include "vision/files/cifar.h"
#include "vision/files/idx.h"
#include "vision/images/codecs/decoder.h"

namespace lockstep::testing {
namespace {

/// libpng would refuse nearly every mutation for its checksum alone.
void mend_png_checksums(std::vector<char>& bytes) {
  for (std::size_t at = 8; at + 12 <= bytes.size();) {
    std::size_t size = 0;
    for (int i = 0; i < 4; ++i) size = (size << 8U) | static_cast<unsigned char>(bytes[at++]);
    if (size + 8 > bytes.size() - at) return;
    const std::uint32_t crc = crc32_of({&bytes[at], size + 4});
    at += size + 4;
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes[at++] = static_cast<char>(crc >> shift);
  }
}

void decode_whole(std::string_view given) {
  constexpr std::int64_t kMostPixelsWorthTheTime = 100'000;
  std::vector<char> copy(given.begin(), given.end());
  if (given.starts_with("\x89PNG")) mend_png_checksums(copy);
  const vision::Decoder decoder = vision::open_image({copy.data(), copy.size()});
  const vision::Size size = decoder.header.size;
  ASSERT_TRUE(size.width > 0 && size.height > 0);
  if (std::int64_t{size.width} * size.height > kMostPixelsWorthTheTime) return;
  if (decoder.header.depth) {
    EXPECT_EQ(decoder.decode_deep().size(), size);
  } else {
    const vision::Rect all{0, 0, size.width, size.height};
    EXPECT_EQ(decoder.decode(all, 1).area(), all);
  }
}

TEST(Mutations, OfImages) {
  const Path folder = Path(LOCKSTEP_TESTS_DIR) / "unit/mutation/images";
  ASSERT_FALSE(list_names(folder).empty());
  for (const std::string& name : list_names(folder)) {
    SCOPED_TRACE(name);
    const std::string original = read_file(folder / name, 1U << 16U);
    EXPECT_GT(count_refusals<vision::BadImage>(original, decode_whole, 1000), 0);
  }
}

void expect_consistent(const vision::ImageSet& set) {
  EXPECT_EQ(std::ssize(set.labels), set.count);
  EXPECT_EQ(std::ssize(set.pixels), set.count * set.channels * set.height * set.width);
  for (const auto label : set.labels) EXPECT_LT(label, set.classes);
}

TEST(Mutations, OfDatasetFiles) {
  using namespace std::string_literals;
  const Scratch scratch;
  const Path labels = scratch.write("labels", "\0\0\x08\1\0\0\0\2\3\4"s);
  const auto saved = [&](std::string_view bytes) {
    remove(scratch / "data");
    return scratch.write("data", bytes);
  };
  const auto idx = [&](std::string_view bytes) {
    expect_consistent(vision::read_idx(saved(bytes), labels, 10));
  };
  const auto cifar = [&](std::string_view bytes) {
    expect_consistent(vision::read_cifar10({saved(bytes)}));
  };
  EXPECT_GT(count_refusals<UsageError>("\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2abcd"s, idx, 500), 0);
  EXPECT_GT(count_refusals<UsageError>(std::string(std::size_t{2} * 3073, '\1'), cifar, 200), 0);
}

}  // namespace
}  // namespace lockstep::testing
