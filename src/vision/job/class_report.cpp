#include "vision/job/class_report.h"

#include <fmt/format.h>

#include "run/files/csv.h"

namespace lockstep::vision {

std::string class_accuracy_csv(const std::vector<std::string>& classes,
                               std::span<const Outcome> outcomes) {
  std::vector<std::int64_t> samples(classes.size());
  std::vector<std::int64_t> correct(classes.size());
  for (const auto& [truth, guess] : outcomes) {
    ++samples.at(truth);
    if (guess == truth) ++correct.at(truth);
  }
  std::string text = "class,samples,correct,accuracy\n";
  for (std::size_t i = 0; i < classes.size(); ++i) {
    text += fmt::format("{},{},{},", csv::text_cell(classes[i]), samples[i], correct[i]);
    if (samples[i] > 0) {
      text += fmt::format("{}", static_cast<double>(correct[i]) / static_cast<double>(samples[i]));
    }
    text += '\n';
  }
  return text;
}

std::string confusion_matrix_csv(const std::vector<std::string>& classes,
                                 std::span<const Outcome> outcomes) {
  std::vector counts(classes.size(), std::vector<std::int64_t>(classes.size()));
  for (const auto& [truth, guess] : outcomes) ++counts.at(truth).at(guess);
  std::string text = "class";
  for (const std::string& name : classes) text += "," + csv::text_cell(name);
  for (std::size_t i = 0; i < classes.size(); ++i) {
    text += "\n" + csv::text_cell(classes[i]);
    for (const std::int64_t count : counts[i]) text += "," + std::to_string(count);
  }
  return text + '\n';
}

}  // namespace lockstep::vision
