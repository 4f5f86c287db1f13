#include <lockstep/error.h>
#include <lockstep/tensor_files.h>

#include <numeric>

#include "base/text.h"
#include "run/io/file_io.h"
#include "run/weights/npy.h"
#include "run/weights/weights.h"
#include "train/resume/tensor_io.h"

namespace lockstep {

NamedTensors load_tensors(const std::filesystem::path& file) {
  if (file.extension() == ".npz") {
    throw UsageError(file.string() + " is an archive of .npy files",
                     "unzip it, and load each of those");
  }
  const InputFile input(file);
  if (input.read(kNpyMagic.size()) != kNpyMagic) return from_host(read_weights(file).tensors);
  const NpyArray array =
      decode_npy(std::make_shared<const std::string>(input.read(input.size())), file.string());
  const at::Tensor tensor = from_host(array.tensor);
  std::vector<std::int64_t> reversed(tensor.dim());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return {{"", array.is_transposed ? tensor.permute(reversed).contiguous() : tensor}};
}

at::Tensor load_tensor(const std::filesystem::path& file) {
  const NamedTensors all = load_tensors(file);
  if (all.size() == 1) return all.begin()->second;
  throw UsageError(file.string() + " holds " + count_of(std::ssize(all), "tensor") + ", not one",
                   "call load_tensors, and choose by name");
}

}  // namespace lockstep
