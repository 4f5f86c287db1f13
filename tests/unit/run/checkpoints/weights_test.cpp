#include "run/weights/weights.h"

#include <sys/stat.h>

#include "run/checkpoints/torch_samples.h"
#include "run/weights/safetensors.h"

namespace lockstep::testing {
namespace {

TensorShapes small_network(const std::string& prefix = "") {
  return {{prefix + "0.bias", {4}},
          {prefix + "0.weight", {4, 8}},
          {prefix + "1.bias", {4}},
          {prefix + "1.weight", {4, 4}},
          {prefix + "head.weight", {2, 4}}};
}

HostTensors shaped_as(const TensorShapes& shapes) {
  HostTensors tensors;
  for (const auto& [name, shape] : shapes) tensors[name] = {.dtype = "F32", .shape = shape};
  return tensors;
}

TEST(ReadWeights, GoesByContentAndNotByName) {
  const Scratch scratch;
  const Path safe = scratch.write("a.pt", encode_safetensors({sample_tensors()}));
  const Path pickle = scratch.write("b.safetensors", sample_lightning_checkpoint());
  EXPECT_EQ(contents(read_weights(safe).tensors), contents(sample_tensors()));
  EXPECT_EQ(contents(read_weights(pickle).tensors), contents(sample_tensors()));
  // A header of 640 bytes makes a file start as a pickle does.
  const std::string padded = std::string("\x80\x02\0\0\0\0\0\0{}", 10) + std::string(638, ' ');
  EXPECT_EQ(open_weights(scratch.write("c", padded)).format, "safetensors");
}

TEST(ReadWeights, SaysWhatElseAFileIs) {
  const Scratch scratch;
  const std::pair<const char*, const char*> cases[] = {
      {"", "it is empty"},
      {"version https://git-lfs.github.com/spec/v1\r\noid sha256:0", "git lfs pull"},
      {"\xef\xbb\xbf\n<!DOCTYPE html>", "HTML"},
      {R"({"weight_map": {}})", "shards"},
      {"\x80\x02\x8a\x0a\x6c\xfc", "before PyTorch 1.6"},
      {"\x1f\x8b\x08", "unpack it"},
      {"GGUF", "neither safetensors nor"}};
  for (const auto& [bytes, hint] : cases) {
    const Path file = scratch.write("w.pt", bytes);
    EXPECT_THAT(refusal_of([&] { return read_weights(file); }),
                AllOf(HasSubstr(file.string()), HasSubstr(hint)));
  }
  ASSERT_EQ(mkfifo((scratch / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal_of([&] { return read_weights(scratch / "pipe"); }), HasSubstr("regular"));
  EXPECT_THAT(refusal_of([&] { return read_weights(scratch / "no"); }), HasSubstr("No such file"));
  EXPECT_THAT(refusal_of([&] { return read_weights(scratch.path()); }), HasSubstr("no checkpoint"));
}

TEST(ReadWeights, TakesARunsLatestWeights) {
  const Scratch run;
  write_safetensors(run / "model.safetensors", {sample_tensors()});
  EXPECT_EQ(open_weights(run.path()).source, run / "model.safetensors");

  write_checkpoint(run / "checkpoints/step-000000020", checkpoint_at(20));
  run.write("summary.json", R"({"status": "finished", "step": 20, "epoch": 2})");
  const Weights finished = open_weights(run.path());
  EXPECT_EQ(finished.source, run / "model.safetensors");
  EXPECT_EQ(finished.step, 20);
  EXPECT_EQ(finished.trainer_json, checkpoint_at(20).trainer_json);

  write_checkpoint(run / "checkpoints/step-000000030", checkpoint_at(30));  // Extended, and killed.
  EXPECT_EQ(contents(read_weights(run.path()).tensors), contents(checkpoint_at(30).files["model"]));
  EXPECT_EQ(open_weights(run / "checkpoints/step-000000020/").step, 20);
}

struct ShardedModel : ::testing::Test {
  ShardedModel() {
    HostTensors rest = sample_tensors();
    HostTensors some;
    some.insert(rest.extract("flag"));
    write_safetensors(first, {some});
    write_safetensors(second, {rest});
  }
  [[nodiscard]] static std::string refusal(const Path& path) {
    return refusal_of([&] { return read_weights(path); });
  }
  [[nodiscard]] Path index(const std::string& entries) const {
    return folder.write("m.safetensors.index.json", R"({"weight_map": {)" + entries + "}}");
  }
  Scratch folder;
  Path first = folder / "m-00001-of-00002.safetensors";
  Path second = folder / "m-00002-of-00002.safetensors";
};

TEST_F(ShardedModel, IsWholeByAnyShardOrItsFolderEvenWithNoIndex) {
  for (const Path& source : {first, second, folder.path()}) {
    EXPECT_EQ(contents(read_weights(source).tensors), contents(sample_tensors())) << source;
  }
}

TEST_F(ShardedModel, IsRefusedIfItsPartsDoNotAgree) {
  EXPECT_THAT(refusal(index(R"("steps": "m-00001-of-00002.safetensors")")),
              HasSubstr("lacks 'steps'"));
  for (const char* entry : {R"("a": "../m")", R"("a": "/m")", R"("a": 1)"}) {
    EXPECT_THAT(refusal(index(entry)), HasSubstr("no file in its folder"));
  }
  EXPECT_THAT(refusal(index(R"("a": "m.safetensors.index.json")")), HasSubstr("it is JSON"));
  folder.write("other.safetensors.index.json", "{}");
  EXPECT_THAT(refusal(folder.path()), HasSubstr("several models"));
  write_safetensors(second, {sample_tensors()});
  EXPECT_THAT(refusal(first), HasSubstr("two of them hold 'flag'"));
  remove(second);
  EXPECT_THAT(refusal(first), HasSubstr(second.string() + " is missing"));
}

TEST(UnwrapNames, DropsWholePartsAndLosesNoTensor) {
  const auto names = [](const std::vector<std::string>& given, const TensorShapes& model = {}) {
    HostTensors tensors;
    for (const std::string& name : given) tensors[name] = {};
    std::vector<std::string> result;
    for (const auto& entry : unwrap_names(tensors, model)) result.push_back(entry.first);
    return result;
  };
  EXPECT_THAT(names({"_orig_mod.a._orig_mod._checkpoint_wrapped_module.w", "my_orig_mod.w"}),
              ElementsAre("a.w", "my_orig_mod.w"));
  EXPECT_THAT(names({"_orig_mod.w", "w"}), ElementsAre("_orig_mod.w", "w"));
  EXPECT_THAT(names({"_orig_mod.w"}, {{"_orig_mod.w", {}}}), ElementsAre("_orig_mod.w"));
}

TEST(MatchWeights, DoesWithoutABatchNormsCounter) {
  const TensorShapes without{{"bn.running_mean", {4}}};
  const TensorShapes with{{"bn.running_mean", {4}}, {"bn.num_batches_tracked", {}}};
  EXPECT_TRUE(match_weights(with, shaped_as(without)).exact());
  EXPECT_TRUE(match_weights(without, shaped_as(with)).exact());
  EXPECT_EQ(match_weights(with, {}).missing.size(), 2U);
}

TEST(RenameWeights, StripsWhereItCanAndThenAdds) {
  const HostTensors tensors = shaped_as({{"model.w", {1}}, {"scale", {2}}});
  const auto expected = contents(shaped_as({{"net.w", {1}}, {"net.scale", {2}}}));
  EXPECT_EQ(contents(rename_weights(tensors, "model.", "net.")), expected);
  EXPECT_EQ(contents(rename_weights(tensors, "model", "net.")), expected);
  EXPECT_TRUE(rename_weights(shaped_as({{"_orig_mod.model.w", {}}}), "model.", "").contains("w"));
  EXPECT_THAT(
      refusal_of([] { return rename_weights(shaped_as({{"m.w", {}}, {"w", {}}}), "m.", ""); }),
      HasSubstr("two tensors would be named 'w'"));
}

TEST(MatchWeights, ListsEachKindOfDifference) {
  EXPECT_TRUE(match_weights(small_network(), shaped_as(small_network())).exact());
  TensorShapes file = small_network();
  file.erase("0.bias");
  file["extra"] = {1};
  file["head.weight"] = {1000, 4};
  const WeightMatch match = match_weights(small_network(), shaped_as(file));
  EXPECT_FALSE(match.exact());
  EXPECT_EQ(match.fitting, 3U);
  EXPECT_EQ(match.describe(),
            "  missing from the file (1): 0.bias\n"
            "  unexpected in the file (1): extra\n"
            "  misshapen (1): head.weight ([1000, 4] in the file, [2, 4] in the model)");
  EXPECT_THAT(match.remedy(), AllOf(HasSubstr("strict false"), Not(HasSubstr("prefix"))));
}

TEST(MatchWeights, SuggestsThePrefixThatWouldFit) {
  const auto remedy = [](const std::string& in_model, const std::string& in_file) {
    return match_weights(small_network(in_model), shaped_as(small_network(in_file))).remedy();
  };
  EXPECT_EQ(remedy("", "model._orig_mod."), "pass --init-weights-strip-prefix model._orig_mod.");
  EXPECT_EQ(remedy("net.", ""), "pass --init-weights-add-prefix net.");
  EXPECT_EQ(remedy("net.", "model.net."), "pass --init-weights-strip-prefix model.");
  EXPECT_EQ(remedy("net.", "resnet."),
            "pass --init-weights-strip-prefix resnet. --init-weights-add-prefix net.");
  EXPECT_EQ(remedy("", "it's $x."), R"(pass --init-weights-strip-prefix 'it'\''s $x.')");

  TensorShapes other_head = small_network("model.");
  other_head["model.head.weight"] = {1000, 4};
  EXPECT_THAT(match_weights(small_network(), shaped_as(other_head)).remedy(),
              HasSubstr("prefix model. together with --init-weights-strict false"));
  const HostTensors stranger = shaped_as({{"a.bias", {4}}, {"b.weight", {9}}, {"c.weight", {9}}});
  EXPECT_THAT(match_weights(small_network(), stranger).remedy(), Not(HasSubstr("prefix")));
}

TEST(MatchWeights, CapsLongLists) {
  TensorShapes wanted;
  TensorShapes file;
  for (int i = 100; i < 400; ++i) {
    wanted[std::to_string(i) + ".weight"] = file["module." + std::to_string(i) + ".weight"] = {1};
  }
  const WeightMatch match = match_weights(wanted, shaped_as(file));
  EXPECT_THAT(match.describe(), HasSubstr("111.weight and 288 more"));
  EXPECT_EQ(match.remedy(), "pass --init-weights-strip-prefix module.");
}

}  // namespace
}  // namespace lockstep::testing
