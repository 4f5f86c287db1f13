// image_loader FOLDER BATCH_SIZE: prints the CPU seconds that one training crop takes, over a pass
// through FOLDER. bench/image_loader.py runs it.
#include <lockstep/images.h>
#include <lockstep/trainer.h>

#include <ctime>
#include <iostream>
#include <numeric>

namespace {

void read_all(const lockstep::ImageDataset& data, std::size_t batch_size) {
  std::vector<std::int64_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::span<const std::int64_t> rest = order; !rest.empty();) {
    const auto indices = rest.first(std::min(batch_size, rest.size()));
    std::ignore =
        data.get_batch(indices, [&](std::size_t i) { return lockstep::Random(indices[i]); });
    rest = rest.subspan(indices.size());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("use: image_loader FOLDER BATCH_SIZE");
  // A Trainer sets the process's allocator up as it is in training.
  const lockstep::Trainer trainer(
      {.threads = 1, .run_dir = std::filesystem::path(argv[1]) / ".run"});
  const lockstep::ImageDataset data(lockstep::ImageList::from_class_folders(argv[1]),
                                    {.augment = true});
  const std::size_t batch_size = std::stoul(argv[2]);
  read_all(data, batch_size);
  const std::clock_t start = std::clock();
  read_all(data, batch_size);
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::cout << seconds / static_cast<double>(data.size()) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
