#include <rapidcheck.h>

#include "run/checkpoints/torch_samples.h"
#include "run/weights/safetensors.h"

namespace lockstep::testing {
namespace {

/// Makes a few edits of the kinds that damage does, and of the kinds that make numbers extreme.
std::string mutated(std::string bytes, std::uint64_t seed) {
  const auto below = [&](std::size_t bound) {
    seed = derive_seed({static_cast<std::int64_t>(seed >> 1U)});
    return seed % bound;
  };
  for (std::size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = below(bytes.size());
    const std::size_t length = 1 + below(8);
    switch (below(8)) {
      case 0:
        bytes.resize(at);
        break;
      case 1:
        bytes.erase(at, length);
        break;
      case 2:
        bytes.insert(at, bytes.substr(below(bytes.size()), length));
        break;
      case 3:
        bytes.insert(at, 2 * length, '9');
        break;
      case 4:
        bytes.replace(at, length, length, '\xff');
        break;
      case 5:
        bytes.replace(at, length, length, '\0');
        break;
      case 6:
        bytes[at] = bytes[below(bytes.size())];
        break;
      default:
        bytes[at] = static_cast<char>(below(256));
    }
  }
  return bytes;
}

/// Whatever is done to `original`, `read` throws UsageError or gives sound tensors.
void check_mutations(const std::string& original,
                     const std::function<HostTensors(std::string)>& read) {
  int refused = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto seed = *rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>());
    for (std::uint64_t i = 0; i < 40; ++i) {
      HostTensors tensors;
      try {
        tensors = read(mutated(original, seed + (2 * i)));
      } catch (const UsageError&) {
        ++refused;
      }
      check_tensors(tensors);
      RC_ASSERT(weights_sha256(tensors).size() == 64U);  // Touches every byte, for a sanitizer.
    }
  }));
  EXPECT_GT(refused, 0);
}

TEST(Mutations, OfSafetensors) {
  check_mutations(encode_safetensors({sample_tensors(), {{"k", "v"}}}), [](std::string bytes) {
    return decode_safetensors(std::make_shared<const std::string>(std::move(bytes)), "x").tensors;
  });
}

TEST(Mutations, OfATorchArchive) {
  check_mutations(sample_lightning_checkpoint(),
                  [](std::string bytes) { return decode_archive(std::move(bytes)).file.tensors; });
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
  check_mutations(original, [](const std::string& pickle) {
    return decode_archive(archive_of(pickle)).file.tensors;
  });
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
    EXPECT_TRUE(rc::check([&] {
      const std::string bytes =
          mutated(original, *rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>()));
      RC_ASSERT(is_refused(bytes) == (bytes != original));
    }));
    EXPECT_FALSE(is_refused(original));
  }
}

}  // namespace
}  // namespace lockstep::testing
