#include "cli/commands.h"
#include "vision/job/train_job.h"

namespace lockstep::cli {

int run_train(const std::vector<std::string>& arguments) {
  std::vector<std::string> words{"lockstep train"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());
  return vision::train_main(static_cast<int>(argv.size()), argv.data());
}

}  // namespace lockstep::cli
