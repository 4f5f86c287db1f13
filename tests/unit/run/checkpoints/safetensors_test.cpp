#include "run/weights/safetensors.h"

#include <sys/resource.h>

#include "run/checkpoints/samples.h"

namespace lockstep::testing {
namespace {

std::shared_ptr<const std::string> with_header(const std::string& header, std::size_t data_size) {
  std::string bytes;
  append_number(bytes, header.size(), 8);
  return std::make_shared<const std::string>(bytes + header + counting(data_size));
}

std::string entry_json(const std::string& name, const std::string& shape,
                       const std::string& offsets, const std::string& dtype = "U8") {
  return "\"" + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

TEST(Safetensors, RoundTripsWithEveryTensorAligned) {
  const TensorFile file{sample_tensors(), {{"classes", "[\"chat\",\"\xc3\xa9t\xc3\xa9\"]"}}};
  const auto bytes = std::make_shared<const std::string>(encode_safetensors(file));
  const TensorFile read = decode_safetensors(bytes, "x");
  EXPECT_EQ(contents(read.tensors), contents(file.tensors));
  EXPECT_EQ(read.metadata, file.metadata);
  for (const auto& [name, tensor] : read.tensors) {
    EXPECT_EQ((tensor.bytes.data() - bytes->data()) % (element_bits(tensor.dtype) / 8), 0) << name;
  }
}

TEST(Safetensors, AssumesNeitherOrderNorAlignment) {
  const std::string header = R"({"__metadata__":null,)" + entry_json("a", "[1]", "[1,5]", "F32") +
                             "," + entry_json("b", "[2]", "[0,1]", "F4") + "} ";
  const TensorFile file = decode_safetensors(with_header(header, 5), "x");
  EXPECT_EQ(file.tensors.at("a").bytes, "\1\2\3\4");
  EXPECT_EQ(file.tensors.at("b").bytes.size(), 1U);
}

TEST(Safetensors, NamesWhatIsWrong) {
  const std::string first = entry_json("a", "[2]", "[0,2]");
  const std::tuple<std::string, std::size_t, const char*> cases[] = {
      {first, 1, "cut short: 1 of 2"},
      {first, 3, "1 bytes follow"},
      {first + "," + first, 2, "names 'a' twice"},
      {first + "," + entry_json("b", "[2]", "[1,3]"), 3, "'b' overlaps"},
      {first + "," + entry_json("b", "[2]", "[3,5]"), 5, "'b' leaves a gap"},
      {entry_json("a", "[3]", "[0,2]"), 2, "do not fit type U8 and shape [3]"},
      {entry_json("a", "[4294967296,4294967296]", "[0,0]"), 0, "do not fit"},
      {entry_json("a", "[0,4294967296,4294967296]", "[0,0]"), 0, "do not fit"},
      {entry_json("a", "[1]", "[0,0]", "F4"), 0, "do not fit"},
      {entry_json("a", "[-2]", "[0,2]"), 2, "no valid shape"},
      {entry_json("a", "[2.0]", "[0,2]"), 2, "no valid shape"},
      {entry_json("a", "[2]", "[2,0]"), 2, "no valid data_offsets"},
      {entry_json("a", "[2]", "[0,18446744073709551615]"), 2, "no valid data_offsets"},
      {entry_json("a\\u001b", "[2]", "[0,2]", "F33"), 2, "'a\\x1b' has the unknown dtype 'F33'"},
      {R"("a":3)", 0, "'a' has no dtype"},
      {R"("__metadata__":{"k":1})", 0, "'k' is not text"},
      {R"("a":)" + std::string(100000, '['), 0, "nested more than 100"},
      {std::string("}\0{", 3), 0, "not valid JSON"},
      {"\"\xff\":1", 0, "not valid JSON"}};
  for (const auto& [members, data_size, reason] : cases) {
    const auto bytes = with_header("{" + members + "}", data_size);
    EXPECT_THAT(refusal_of([&] { return decode_safetensors(bytes, "w.bin"); }),
                AllOf(HasSubstr("w.bin"), HasSubstr(reason)));
  }
  const auto endless = std::make_shared<const std::string>(16, '\xff');
  EXPECT_THAT(refusal_of([&] { return decode_safetensors(endless, "x"); }), HasSubstr("limit"));
}

TEST(Safetensors, RefusesToWriteWhatItCouldNotRead) {
  const auto refusal = [](const std::string& name, const HostTensor& tensor) {
    return refusal_of([&] { return encode_safetensors({.tensors = {{name, tensor}}}); });
  };
  EXPECT_THAT(refusal("a", tensor_of("F32", {2}, "1234")), HasSubstr("4 bytes are no tensor"));
  EXPECT_THAT(refusal("__metadata__", tensor_of("U8", {}, "1")), HasSubstr("reserves"));
  EXPECT_THAT(refusal("\xc0\xaf", tensor_of("U8", {}, "1")), HasSubstr("not UTF-8"));
}

TEST(Safetensors, StreamsTheSameBytesInChunks) {
  const Scratch scratch;
  TensorFile file{sample_tensors()};
  file.tensors["large"] = tensor_of("I16", {4'500'000}, std::string(9'000'000, 'x'));
  int chunks = 0;
  write_safetensors(scratch / "w", file, [&] { ++chunks; });
  EXPECT_TRUE(bytes_of(scratch / "w") == encode_safetensors(file));
  EXPECT_GE(chunks, 3);
  EXPECT_THAT(list_names(scratch.path()), ElementsAre("w"));
  EXPECT_THAT(refusal_of([&] { write_safetensors(scratch.path(), file); }),
              HasSubstr("not a regular file"));
}

TEST(Safetensors, AFileSizeLimitIsAnErrorAndKeepsTheOldFile) {
  const Scratch scratch;
  const Path path = scratch.write("w", "old");
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{100, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  const std::string error = refusal_of<Error>([&] { write_safetensors(path, {sample_tensors()}); });
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_THAT(error, AllOf(HasSubstr(path.string()), HasSubstr("File too large")));
  EXPECT_EQ(bytes_of(path), "old");
  EXPECT_THAT(list_names(scratch.path()), ElementsAre("w"));
}

TEST(WeightsSha256, CoversTheBytesInNameOrder) {
  EXPECT_EQ(weights_sha256({{"z", tensor_of("I16", {}, "bc")}, {"a", tensor_of("U8", {1}, "a")}}),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");  // Of "abc".
}

}  // namespace
}  // namespace lockstep::testing
