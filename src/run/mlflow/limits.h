#pragma once
#include <cstddef>
#include <map>
#include <string>
#include <string_view>

/// What MLflow takes, and how names and values are made to fit. Lengths count characters.
namespace lockstep::mlflow {

inline constexpr std::size_t kLongestExperimentName = 500;
inline constexpr std::size_t kLongestRunName = 250;
inline constexpr std::size_t kMostPairsInBatch = 100;
inline constexpr std::size_t kMostBytesInBatch = 900'000;

struct Limits {
  std::size_t metrics_in_batch = 1000;
  std::size_t key = 250;
  std::size_t tag_key = 250;
  std::size_t param_value = 6000;
  std::size_t tag_value = 5000;
};
inline constexpr Limits kAzureLimits{
    .metrics_in_batch = 250, .tag_key = 100, .param_value = 500, .tag_value = 1000};

/// The first `characters` of `text`, as valid UTF-8.
[[nodiscard]] std::string cut_to(std::string_view text, std::size_t characters);

enum class Alphabet { kAny, kAscii };

/// `name` with '_' for each ASCII character that no key may have, and for whatever a path's
/// normalisation would change.
[[nodiscard]] std::string legal_key(std::string_view name, std::size_t longest,
                                    Alphabet alphabet = Alphabet::kAny);

/// The key of each name. No two names share one.
using Keys = std::map<std::string, std::string>;

/// Gives `name` its legal key, with a number after it if another name has that, and returns it.
const std::string& assign_key(Keys& keys, const std::string& name, std::size_t longest,
                              Alphabet alphabet = Alphabet::kAny);

}  // namespace lockstep::mlflow
