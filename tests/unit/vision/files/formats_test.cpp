#include <rapidcheck.h>

#include "vision/files/cifar.h"
#include "vision/files/fixtures.h"
#include "vision/files/idx.h"

namespace lockstep::testing {
namespace {

ImageSet read_idx_bytes(const std::string& images, const std::string& labels) {
  const Scratch scratch;
  return read_idx(scratch.write("IMAGES", images), scratch.write("LABELS", labels), 10);
}

ImageSet read_cifar_bytes(const std::string& bytes) {
  const Scratch scratch;
  return read_cifar10({scratch.write("BATCH", bytes)});
}

std::string two_images() { return idx_file({2, 2, 3}, counting(12)); }
std::string two_labels() { return idx_file({2}, "\x09\x03"); }

std::size_t any_below(std::size_t limit) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, limit));
}

TEST(Idx, ReadsAnyShapePlainOrGzipped) {
  EXPECT_TRUE(rc::check([] {
    const auto count = *rc::gen::inRange(1U, 300U);
    const auto height = *rc::gen::inRange(1U, 30U);
    const auto width = *rc::gen::inRange(1U, 30U);
    const std::string pixels = counting(std::size_t{count} * height * width);
    const std::string labels = counting(count, 10);
    const auto store = [](const std::string& bytes) {
      return *rc::gen::arbitrary<bool>() ? gzipped(bytes) : bytes;
    };
    const ImageSet set = read_idx_bytes(store(idx_file({count, height, width}, pixels)),
                                        store(idx_file({count}, labels)));
    RC_ASSERT(set.count == count && set.channels == 1 && set.classes == 10);
    RC_ASSERT(set.height == height && set.width == width);
    RC_ASSERT(as_text(set.pixels) == pixels);
    RC_ASSERT(as_text(set.labels) == labels);
  }));
}

TEST(Idx, NamesTheFileAndItsFault) {
  struct Case {
    std::string images, labels, message;
  };
  const std::vector<Case> cases = {
      {"", two_labels(), "IMAGES is truncated: it ends inside its header"},
      {"<html>", two_labels(), "IMAGES is not an IDX file of 8-bit images"},
      {two_images(), two_images(), "LABELS is not an IDX file of 8-bit labels"},
      {idx_file({2, 2, 3}, counting(11)), two_labels(),
       "IMAGES is truncated: it holds 11 of the 12"},
      {two_images() + "x", two_labels(), "IMAGES holds more than the 12 bytes"},
      {two_images(), gzipped(two_labels() + "x"), "LABELS holds more than the 2 bytes"},
      {idx_file({0, 28, 28}, ""), idx_file({0}, ""), "IMAGES holds no images"},
      {idx_file({20000000, 28, 28}, "x"), two_labels(), "it holds 1 of the 15680000000 bytes"},
      {idx_file({1U << 31U, 1U << 31U, 4}, ""), two_labels(), "over the limit of 16 GiB"},
      {two_images(), idx_file({3}, "\1\1\1"), "LABELS holds 3 labels"},
      {two_images(), idx_file({2}, "\x01\x0a"), "LABELS gives sample 1 the label 10"}};
  for (const Case& c : cases) {
    EXPECT_THAT([&] { read_idx_bytes(c.images, c.labels); }, fails_with(c.message));
  }
}

TEST(Idx, RefusesAFileCutAnywhere) {
  for (const std::string& whole : {two_images(), gzipped(two_images())}) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT([&] { read_idx_bytes(whole.substr(0, size), two_labels()); },
                  fails_with("IMAGES is truncated"))
          << size;
    }
  }
}

TEST(Idx, NeverReturnsWrongPixelsFromADamagedGzipFile) {
  const std::string pixels = counting(2000);
  const std::string whole = gzipped(idx_file({2, 20, 50}, pixels));
  EXPECT_TRUE(rc::check([&] {
    std::string damaged = whole;
    damaged[any_below(whole.size())] = *rc::gen::arbitrary<char>();
    try {
      RC_ASSERT(as_text(read_idx_bytes(damaged, two_labels()).pixels) == pixels);
    } catch (const UsageError& error) {
      RC_ASSERT(std::string(error.what()).find("IMAGES") != std::string::npos);
    }
  }));
}

TEST(Idx, RefusesAnyChangeToAHeader) {
  EXPECT_TRUE(rc::check([] {
    std::string damaged = two_images();
    char& byte = damaged[any_below(16)];
    byte = *rc::gen::distinctFrom(byte);
    RC_ASSERT_THROWS_AS(read_idx_bytes(damaged, two_labels()), UsageError);
  }));
}

TEST(Cifar, JoinsFilesInOrder) {
  const Scratch scratch;
  const ImageSet set = read_cifar10({scratch.write("a", cifar_record(9) + cifar_record(0)),
                                     scratch.write("b", gzipped(cifar_record(4)))});
  EXPECT_THAT((std::vector{set.count, set.channels, set.height, set.width}),
              ::testing::ElementsAre(3, 3, 32, 32));
  EXPECT_THAT(set.labels, ::testing::ElementsAre(9, 0, 4));
  EXPECT_EQ(as_text(set.pixels), counting(3072) + counting(3072) + counting(3072));
}

TEST(Cifar, NamesTheFileAndItsFault) {
  EXPECT_THAT([] { read_cifar_bytes(""); }, fails_with("BATCH holds no images"));
  EXPECT_THAT([] { read_cifar_bytes(cifar_record(1) + cifar_record(10)); },
              fails_with("BATCH gives sample 1 the label 10"));
  EXPECT_THAT([] { read_cifar_bytes(cifar_record(1) + "\1\2"); },
              fails_with("BATCH is truncated: sample 1 has 2 of its 3073 bytes"));
}

TEST(Cifar, RefusesAGzipFileCutAnywhere) {
  const std::string whole = gzipped(cifar_record(1) + cifar_record(2));
  EXPECT_TRUE(rc::check([&] {
    RC_ASSERT_THROWS_AS(read_cifar_bytes(whole.substr(0, any_below(whole.size()))), UsageError);
  }));
}

}  // namespace
}  // namespace lockstep::testing
