#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// The words of a metric's, flag's or variable's name, in lower case. It is split at punctuation,
/// at humps and around digits: "val/top5Acc" gives "val", "top", "5" and "acc".
[[nodiscard]] std::vector<std::string> name_words(std::string_view name);

/// Whether `word` is in `list`, whose words are separated by single spaces.
[[nodiscard]] bool is_listed(std::string_view word, std::string_view list);

}  // namespace lockstep
