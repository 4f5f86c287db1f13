#pragma once
#include "run/checkpoints/samples.h"
#include "run/weights/torch_file.h"
#include "run/weights/zip_file.h"

/// Pickles written by hand, for what torch.save never writes.
namespace lockstep::testing {

inline std::string pickled(std::string_view text) {
  std::string bytes = "X";
  append_number(bytes, text.size(), 4);
  return bytes += text;
}

inline std::string pickled(std::int64_t number) {
  std::string bytes = "\x8a\x08";
  append_number(bytes, static_cast<std::uint64_t>(number), 8);
  return bytes;
}

inline std::string pickled_tuple(const std::vector<std::int64_t>& numbers) {
  std::string bytes = "(";
  for (const std::int64_t number : numbers) bytes += pickled(number);
  return bytes + "t";
}

/// A view of the 12 bytes that `archive_of` stores.
inline std::string pickled_view(std::int64_t offset, const std::vector<std::int64_t>& shape,
                                const std::vector<std::int64_t>& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled("storage") + "ctorch\nByteStorage\n" +
         pickled("0") + pickled("cpu") + pickled(12) + "tQ" + pickled(offset) +
         pickled_tuple(shape) + pickled_tuple(strides) + "\x89}tR";
}

inline std::string pickled_dict(const std::vector<std::pair<std::string, std::string>>& items) {
  std::string bytes = "}(";
  for (const auto& [key, value] : items) bytes += pickled(key) + value;
  return bytes + "u";
}

inline std::string archive_of(const std::string& pickled_value) {
  std::string bytes;
  const std::string pickle = "\x80\x02" + pickled_value + ".";
  stream_zip({{"a/data.pkl", pickle}, {"a/data/0", "abcdefghijkl"}},
             [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

inline Weights decode_archive(const std::string& bytes) {
  return read_torch_file(Scratch().write("w.pt", bytes));
}

inline std::string sample_lightning_checkpoint() {
  std::string bytes;
  stream_lightning_checkpoint({.file = {sample_tensors()},
                               .step = 5'000'000'000,
                               .epoch = 3,
                               .trainer_json = R"({"hparams":{"a":[0.5,-1,true,null,"b"]}})"},
                              [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

}  // namespace lockstep::testing
