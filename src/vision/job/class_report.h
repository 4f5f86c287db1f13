#pragma once
#include <cstdint>
#include <span>
#include <string>
#include <vector>

/// How a classifier does on each class, as CSV.
namespace lockstep::vision {

/// Indices into the classes.
struct Outcome {
  std::int64_t truth;
  std::int64_t guess;
};

/// A matrix of more classes would have too many cells to be of use.
inline constexpr std::size_t kMostClassesInMatrix = 2000;

/// Columns: class, samples, correct, accuracy. A class with no samples has no accuracy.
[[nodiscard]] std::string class_accuracy_csv(const std::vector<std::string>& classes,
                                             std::span<const Outcome> outcomes);

/// A row for each true class, and a column for each predicted one.
[[nodiscard]] std::string confusion_matrix_csv(const std::vector<std::string>& classes,
                                               std::span<const Outcome> outcomes);

}  // namespace lockstep::vision
