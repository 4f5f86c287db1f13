// Microseconds an all-reduce in place, back to back, by the engine that a job would use.
// Arguments: the ranks a node, then pairs of FLOATS and REPEATS.
#include <ATen/ops/ones.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include "train/api/guarded_main.h"
#include "train/api/process_runtime.h"

namespace {

constexpr const char* kName = "the benchmark";

double microseconds(lockstep::Group& group, std::int64_t count, int repeats) {
  const at::Tensor values = at::ones({count});
  group.all_reduce(kName, values);
  if (!values.eq(group.size()).all().item<bool>()) {
    throw lockstep::Error("an all-reduce gave a wrong sum", "run lockstep doctor");
  }
  values.zero_();  // So that repeated sums stay finite.
  for (int i = 0; i <= repeats / 10; ++i) group.all_reduce(kName, values);
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) group.all_reduce(kName, values);
  return 1e6 * lockstep::Seconds(std::chrono::steady_clock::now() - began).count() / repeats;
}

}  // namespace

int main(int argc, char** argv) {
  return lockstep::run_guarded([&] {
    const std::vector<std::string> words(argv, argv + argc);
    lockstep::TrainerOptions options;
    options.devices = std::stoi(words.at(1));
    options.threads = 1;
    options.accelerator = "cpu";
    lockstep::Group& group =
        lockstep::join_job(options, lockstep::record_settings(options, nullptr)).group();
    for (std::size_t word = 2; word + 1 < words.size(); word += 2) {
      const double time = microseconds(group, std::stoll(words[word]), std::stoi(words[word + 1]));
      if (group.rank() == 0) fmt::print("figure {} {}\n", words[word], time);
    }
  });
}
