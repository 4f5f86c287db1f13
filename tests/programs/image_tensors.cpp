// Uses <lockstep/images.h> as a user's program does, and writes what it reads for a test to
// compare.
#include <lockstep/images.h>
#include <lockstep/main.h>
#include <lockstep/trainer.h>

#include <fstream>
#include <numeric>

namespace {

struct Request {
  std::filesystem::path folder;
  lockstep::ImageTransform transform;
  bool bicubic = false;
  bool skip_bad_images = false;
  lockstep::ValueRange range;
  std::string only_class;
};

/// Writes names.txt, a label and a path on each line, and pixels.bin, the batch's memory.
void write_tensors(lockstep::Trainer& trainer, Request request) {
  if (request.bicubic) request.transform.interpolation = lockstep::Interpolation::kBicubic;
  if (!request.range.is_full_scale()) request.transform.value_range = request.range;
  std::vector<std::string> classes;
  if (!request.only_class.empty()) classes.push_back(request.only_class);
  const lockstep::ImageDataset data(
      lockstep::ImageList::from_class_folders(request.folder, {&trainer, request.skip_bad_images},
                                              classes),
      request.transform);
  std::vector<std::int64_t> all(data.size());
  std::iota(all.begin(), all.end(), 0);
  const lockstep::Batch batch =
      data.get_batch(all, [](std::size_t i) { return lockstep::Random(i); });
  TORCH_CHECK(batch.input.is_contiguous(at::MemoryFormat::ChannelsLast));

  std::ofstream names("names.txt");
  for (const std::int64_t i : all) {
    lockstep::Random random(i);
    const lockstep::Sample alone = data.get(i, random);
    TORCH_CHECK(alone.input.equal(batch.input[i]) && alone.target.equal(batch.target[i]));
    names << alone.target.item<std::int64_t>() << ' ' << data.images().path(i).string() << '\n';
  }
  std::ofstream("pixels.bin", std::ios::binary)
      .write(static_cast<const char*>(batch.input.data_ptr()), batch.input.nbytes());
}

}  // namespace

int main(int argc, char** argv) {
  Request request;
  lockstep::Flags flags;
  flags.add("folder", request.folder, "Class folders");
  flags.add("augment", request.transform.augment, "Random crops");
  flags.add("size", request.transform.size, "Of the result");
  flags.add("crop-fraction", request.transform.crop_fraction, "Of the centre crop");
  flags.add("bicubic", request.bicubic, "Rather than bilinear");
  flags.add("skip-bad-images", request.skip_bad_images, "Leave them out");
  flags.add("black", request.range.black, "Of deep images");
  flags.add("white", request.range.white, "Of deep images");
  flags.add("only-class", request.only_class, "Lists the folder as a validation set");
  return lockstep::main(argc, argv, {.threads = 1}, flags,
                        [&](lockstep::Trainer& trainer) { write_tensors(trainer, request); });
}
