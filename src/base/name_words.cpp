#include "base/name_words.h"

#include <cstdint>

#include "base/text.h"

namespace lockstep {
namespace {

enum class LetterKind : std::uint8_t { kPunctuation, kDigit, kCapital, kSmall };

LetterKind letter_kind(std::string_view name, std::size_t at) {
  if (at >= name.size()) return LetterKind::kPunctuation;
  const auto letter = static_cast<unsigned char>(name[at]);
  if (letter >= '0' && letter <= '9') return LetterKind::kDigit;
  if (letter >= 'A' && letter <= 'Z') return LetterKind::kCapital;
  const bool is_small = (letter >= 'a' && letter <= 'z') || letter >= 0x80;
  return is_small ? LetterKind::kSmall : LetterKind::kPunctuation;
}

/// Requires at > 0.
bool starts_a_word(std::string_view name, std::size_t at) {
  const LetterKind before = letter_kind(name, at - 1);
  const LetterKind here = letter_kind(name, at);
  if (before != LetterKind::kCapital) return here != before;
  if (here == LetterKind::kCapital) return letter_kind(name, at + 1) == LetterKind::kSmall;
  return here != LetterKind::kSmall;
}

}  // namespace

std::vector<std::string> name_words(std::string_view name) {
  std::vector<std::string> words;
  for (std::size_t begin = 0, at = 1; at <= name.size(); ++at) {
    if (!starts_a_word(name, at)) continue;
    if (letter_kind(name, begin) != LetterKind::kPunctuation) {
      words.push_back(to_lower(name.substr(begin, at - begin)));
    }
    begin = at;
  }
  return words;
}

bool is_listed(std::string_view word, std::string_view list) {
  if (word.empty()) return false;
  for (auto at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

}  // namespace lockstep
