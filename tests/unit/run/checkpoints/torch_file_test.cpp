#include "run/checkpoints/torch_samples.h"

namespace lockstep::testing {
namespace {

std::string refusal_of_pickle(const std::string& value) {
  return refusal_of([&] { return decode_archive(archive_of(value)); });
}

TEST(TorchFile, ReadsWhatItWrites) {
  const Weights weights = decode_archive(sample_lightning_checkpoint());
  EXPECT_EQ(contents(weights.file.tensors), contents(sample_tensors()));
  EXPECT_EQ(weights.format, "ckpt");
  EXPECT_EQ(weights.step, 5'000'000'000);
  EXPECT_EQ(weights.epoch, 3);
}

TEST(TorchFile, IsWrittenAnEntryAtATimeAndAligned) {
  const std::string large(100'000, 'x');
  std::string bytes;
  stream_zip({{"a", large}, {"empty", ""}, {"long/name", "MARK"}, {"b", large}},
             [&](std::string_view piece) {
               EXPECT_LT(piece.size(), 2 * large.size());
               bytes += piece;
             });
  EXPECT_EQ(bytes.find(large) % 64, 0U);
  EXPECT_EQ(bytes.find("MARK") % 64, 0U);
  EXPECT_EQ(bytes.rfind(large) % 64, 0U);
}

TEST(TorchFile, IsWrittenWithoutAnEarlierReleasesSecrets) {
  std::string bytes;
  stream_lightning_checkpoint({.trainer_json = R"({"hparams":{"api-token":"sesame"}})"},
                              [&](std::string_view piece) { bytes += piece; });
  EXPECT_THAT(bytes, AllOf(HasSubstr("api-token"), Not(HasSubstr("sesame"))));
}

TEST(TorchFile, MakesViewsRowMajor) {
  const std::pair<std::string, const char*> cases[] = {
      {pickled_view(2, {2, 3}, {3, 1}), "cdefgh"},
      {pickled_view(0, {3, 2}, {1, 3}), "adbecf"},
      {pickled_view(1, {3, 2}, {4, 1}), "bcfgjk"},
      {pickled_view(0, {2, 2, 2}, {1, 6, 2}), "acgibdhj"},
      {pickled_view(10, {3, 2}, {0, 1}), "klklkl"},
      {pickled_view(11, {1, 1}, {INT64_MAX, 7}), "l"},
      {pickled_view(99, {0, 5}, {5, 1}), ""}};
  for (const auto& [view, bytes] : cases) {
    const Weights weights = decode_archive(archive_of(pickled_dict({{"w", view}})));
    EXPECT_EQ(weights.file.tensors.at("w").bytes, bytes);
  }
}

TEST(TorchFile, RefusesViewsThatLeaveTheirStorageOrExplode) {
  const std::pair<std::string, const char*> cases[] = {
      {pickled_view(0, {13}, {1}), "'w' reaches past its storage"},
      {pickled_view(12, {}, {}), "reaches past"},
      {pickled_view(0, {5}, {std::int64_t{1} << 62}), "reaches past"},
      {pickled_view(0, {2, 2}, {6, 6}), "reaches past"},
      {pickled_view(5, {2}, {-1}), "description of 'w' is broken"},
      {pickled_view(0, {2, 2}, {1}), "is broken"},
      {pickled_view(0, {INT64_MAX, 2}, {0, 0}), "is broken"},
      {pickled_view(0, {1'000'000, 1'000'000}, {0, 0}), "would expand"}};
  for (const auto& [view, reason] : cases) {
    EXPECT_THAT(refusal_of_pickle(pickled_dict({{"w", view}})),
                AllOf(HasSubstr("w.pt"), HasSubstr(reason)));
  }
}

TEST(TorchFile, FindsTheStateDict) {
  const std::string view = pickled_view(0, {1}, {1});
  const std::string state = pickled_dict({{"w", view}});
  const auto names = [](const std::string& value) {
    std::string listed;
    for (const auto& entry : decode_archive(archive_of(value)).file.tensors) {
      listed += entry.first + " ";
    }
    return listed;
  };
  EXPECT_EQ(names(pickled_dict({{"loss", view}, {"model_state_dict", state}})), "w ");
  EXPECT_EQ(names(pickled_dict({{"model", pickled_dict({{"module", state}})}})), "w ");
  EXPECT_EQ(names(pickled_dict({{"model", pickled("resnet")}, {"net", state}})), "w ");
  EXPECT_EQ(names(pickled_dict({{"model", view}, {"b", view}})), "b model ");
  EXPECT_EQ(names(pickled_dict({{"critic", state}, {"actor", state}})), "actor.w critic.w ");
  EXPECT_EQ(names("ctorch.jit._pickle\nrestore_type_tag\n" + state + pickled("Dict") + "\x86R"),
            "w ");
  EXPECT_EQ(names("}q\1(" + pickled("model") + "h\1" + pickled("w") + view + "u"),
            "w ");  // A cycle.
}

TEST(TorchFile, RefusesPicklesThatWouldExhaustIt) {
  std::string deep = pickled_view(0, {1}, {1});
  for (int i = 0; i < 20; ++i) deep = pickled_dict({{"x", deep}});
  EXPECT_THAT(refusal_of_pickle(deep), HasSubstr("nested more than 16"));

  std::string laughs = "}q\1";  // Twelve dicts, each of which holds the one before ten times.
  for (char level = 1; level <= 12; ++level) {
    const std::pair<std::string, std::string> item = {"x", {'h', level}};
    laughs += pickled_dict({10, item}) + 'q' + static_cast<char>(level + 1);
  }
  EXPECT_THAT(refusal_of_pickle(laughs), HasSubstr("more than 1000000 entries"));
  EXPECT_THAT(refusal_of_pickle(std::string(4'000'001, 'N')), HasSubstr("more than 4000000"));
  EXPECT_THAT(refusal_of_pickle("\x8d\xff\xff\xff\xff\xff\xff\xff\x7f"), HasSubstr("too early"));
  EXPECT_THAT(refusal_of_pickle(")" + std::string(200'000, '\x85')), HasSubstr("no dict of named"));
}

TEST(TorchFile, NoticesDamage) {
  std::string bytes = archive_of(pickled_dict({{"w", pickled_view(0, {2}, {1})}}));
  EXPECT_THAT(refusal_of([&] { return decode_archive(bytes.substr(0, bytes.size() / 2)); }),
              HasSubstr("cut short"));
  bytes[bytes.find("abcdef")] = 'A';
  EXPECT_THAT(refusal_of([&] { return decode_archive(bytes); }),
              HasSubstr("data/0 does not match its checksum"));
}

}  // namespace
}  // namespace lockstep::testing
