#include <fmt/format.h>

#include "mutation/mutations.h"
#include "run/checkpoints/manifest.h"
#include "run/checkpoints/torch_samples.h"
#include "run/weights/npy.h"
#include "run/weights/safetensors.h"

namespace lockstep::testing {
namespace {

HostTensors decode_tensors(std::string_view bytes) {
  return decode_safetensors(std::make_shared<const std::string>(bytes), "x").tensors;
}

/// Whatever is done to `original`, `read` refuses it or gives tensors that can be saved again.
void check_tensor_mutations(const std::string& original,
                            const std::function<HostTensors(std::string_view)>& read,
                            int mutations = 2000) {
  const auto save_again = [&](std::string_view bytes) {
    const HostTensors tensors = read(bytes);
    EXPECT_NO_THROW(
        EXPECT_EQ(contents(decode_tensors(encode_safetensors({tensors}))), contents(tensors)));
  };
  EXPECT_GT(count_refusals<UsageError>(original, save_again, mutations), 0);
}

TEST(Mutations, OfSafetensors) {
  check_tensor_mutations(encode_safetensors({sample_tensors(), {{"k", "v"}}}), decode_tensors);
}

TEST(Mutations, OfAnNpyFile) {
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n";
  const std::string original = std::string(kNpyMagic) + '\1' + '\0' +
                               static_cast<char>(header.size()) + '\0' + header + counting(24);
  const auto read = [](std::string_view bytes) {
    return HostTensors{{"x", decode_npy(std::make_shared<const std::string>(bytes), "x").tensor}};
  };
  ASSERT_EQ(contents(read(original)).at("x"), "F32[2, 3]" + counting(24));
  check_tensor_mutations(original, read);
}

TEST(Mutations, OfATorchArchive) {
  check_tensor_mutations(sample_lightning_checkpoint(), [](std::string_view bytes) {
    return decode_archive(std::string(bytes)).file.tensors;
  });
}

TEST(Mutations, OfAPickleWhoseChecksumIsRight) {
  const std::string parameter =
      "ctorch._utils\n_rebuild_parameter\n" + pickled_view(1, {2, 2}, {1, 4}) + "\x88}\x87Rq\1";
  const std::string state =
      pickled_dict({{"p", parameter}, {"tied", "h\1"}, {"b", pickled_view(0, {3, 2}, {0, 1})}});
  const std::string unknown =
      "cx\nY\n)\x81\x94](K\1G12345678\x8f(N\x90"
      "eb";
  const std::string original = pickled_dict({{"other", unknown}, {"state_dict", state}});
  ASSERT_EQ(decode_archive(archive_of(original)).file.tensors.at("tied").bytes, "bfcg");
  check_tensor_mutations(original, [](std::string_view pickle) {
    return decode_archive(archive_of(std::string(pickle))).file.tensors;
  });
}

TEST(Mutations, OfAnIndexOfShards) {
  const Scratch folder;
  write_safetensors(folder / "a", {{{"x", tensor_of("U8", {1}, "x")}}});
  write_safetensors(folder / "b", {{{"y", tensor_of("U8", {1}, "y")}}});
  check_tensor_mutations(
      R"({"weight_map": {"x": "a", "y": "b"}})",
      [&](std::string_view index) {
        remove(folder / "index");
        return read_weights(folder.write("index", index)).tensors;
      },
      300);
}

TEST(Mutations, OfAManifestWhoseChecksumIsRight) {
  const std::string text = encode_manifest(
      {.step = 20, .monitor = "loss", .score = 0.5, .files = {{model_file_name, {8, 1}}}});
  const auto read = [](std::string_view rest) {
    const Manifest manifest =
        decode_manifest(fmt::format("{{\n  \"checksum\": \"{:08x}\",\n{}", crc32_of(rest), rest));
    EXPECT_TRUE(manifest.step >= 0 && manifest.files.contains(model_file_name));
  };
  // Both Malformed and NewerFormat are refusals.
  EXPECT_GT(count_refusals<std::runtime_error>(text.substr(text.find(",\n") + 2), read), 0);
}

TEST(Mutations, OfACheckpointAreAllNoticed) {
  const Scratch scratch;
  const Path directory = scratch / "saved";
  write_checkpoint(directory, checkpoint_at(20, 0.5));
  for (const std::string& name : list_names(directory)) {
    const std::string original = bytes_of(directory / name);
    const auto is_refused = [&](const std::string& bytes) {
      std::filesystem::remove(directory / name);
      overwrite(directory / name, bytes);
      return !refusal_of([&] { return read_checkpoint(directory); }).empty();
    };
    for (std::size_t at = 0; at < original.size(); ++at) {
      for (const char bits : {'\x01', '\x20', '\xff'}) {
        std::string bytes = original;
        bytes[at] = static_cast<char>(bytes[at] ^ bits);
        EXPECT_TRUE(is_refused(bytes)) << name << " at " << at;
      }
    }
    for (int i = 0; i < 100; ++i) {
      const std::string bytes = mutated(original, derive_seed({i}));
      EXPECT_EQ(is_refused(bytes), bytes != original) << name << " " << i;
    }
    EXPECT_FALSE(is_refused(original));
  }
}

}  // namespace
}  // namespace lockstep::testing
