#pragma once
#include <gmock/gmock.h>
#include <lockstep/error.h>

#include <fstream>
#include <numeric>

#include "run/checkpoints/store.h"
#include "run/io/file_io.h"
#include "support/scratch.h"

namespace lockstep::testing {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline HostTensor tensor_of(std::string dtype, std::vector<std::int64_t> shape, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {std::move(dtype), std::move(shape), *owner, owner};
}

/// Bytes that count up from `first`.
inline std::string counting(std::size_t size, char first = 0) {
  std::string bytes(size, '\0');
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

inline HostTensors sample_tensors() {
  return {{"flag", tensor_of("BOOL", {3}, std::string("\1\0\1", 3))},
          {"layer.bias", tensor_of("U16", {3}, counting(6, 40))},
          {"layer.weight", tensor_of("F32", {2, 3}, counting(24))},
          {"none", tensor_of("F16", {0, 4}, "")},
          {"steps", tensor_of("I64", {}, counting(8, 60))}};
}

/// Tensors as text that can be compared.
inline std::map<std::string, std::string> contents(const HostTensors& tensors) {
  std::map<std::string, std::string> result;
  for (const auto& [name, tensor] : tensors) {
    result[name] = tensor.dtype + describe_shape(tensor.shape) + std::string(tensor.bytes);
  }
  return result;
}

/// Its weights depend on the step alone.
inline Checkpoint checkpoint_at(std::int64_t step, std::optional<double> score = {},
                                std::string monitor = "val_loss") {
  return {.step = step,
          .epoch = step / 10,
          .monitor = std::move(monitor),
          .score = score,
          .trainer_json = R"({"position":{"samples":7}})",
          .files = {{"model", {{"w", tensor_of("F32", {2}, counting(8, static_cast<char>(step)))}}},
                    {"optimizer", {{"w.moment", tensor_of("F32", {2}, counting(8))}}}}};
}

inline std::string bytes_of(const Path& file) { return read_file(file, std::size_t{1} << 30U); }

inline void overwrite(const Path& file, std::string_view bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

inline void flip_last_byte(const Path& file) {
  std::string bytes = bytes_of(file);
  bytes.back() ^= 1;
  overwrite(file, bytes);
}

/// The message of the `Failure` that `action` throws; empty if it throws nothing.
template <typename Failure = UsageError, typename Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const Failure& error) {
    return error.what();
  }
  return "";
}

/// Gathers the warnings of its lifetime, and keeps them off the screen.
class Warnings {
 public:
  Warnings() { ::testing::internal::CaptureStderr(); }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { ::testing::internal::GetCapturedStderr(); }

  /// Those since the last call.
  std::string take() {
    std::string text = ::testing::internal::GetCapturedStderr();
    ::testing::internal::CaptureStderr();
    return text;
  }
};

}  // namespace lockstep::testing
