#include "run/mlflow/limits.h"

#include <algorithm>

#include "base/text.h"
#include "run/files/csv.h"

namespace lockstep::mlflow {
namespace {

bool continues_character(unsigned char byte) { return (byte & 0xC0U) == 0x80; }

bool is_legal_ascii(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') ||
         std::string_view("_-./ ").find(letter) != std::string_view::npos;
}

}  // namespace

std::string cut_to(std::string_view text, std::size_t characters) {
  std::string clean = csv::readable(text);
  for (std::size_t at = 0; at < clean.size(); ++at) {
    if (!continues_character(clean[at]) && characters-- == 0) return clean.substr(0, at);
  }
  return clean;
}

std::string legal_key(std::string_view name, std::size_t longest, Alphabet alphabet) {
  std::string key;
  for (const char letter : cut_to(name, longest)) {
    const bool is_ascii = static_cast<unsigned char>(letter) < 0x80;
    if (is_ascii ? is_legal_ascii(letter) : alphabet == Alphabet::kAny) {
      key += letter;
    } else if (!continues_character(letter)) {
      key += '_';
    }
  }
  if (key.starts_with("..")) key.replace(0, 2, "__");
  std::vector<std::string> parts = split(key, '/');
  const auto is_special = [](const std::string& part) {
    return part.empty() || part == "." || part == "..";
  };
  if (std::ranges::any_of(parts, is_special)) key = join(parts, "_");
  return is_special(key) ? "_" : key;
}

const std::string& assign_key(Keys& keys, const std::string& name, std::size_t longest,
                              Alphabet alphabet) {
  keys.erase(name);
  std::string key = legal_key(name, longest, alphabet);
  for (int number = 2; std::ranges::count(keys, key, &Keys::value_type::second) > 0; ++number) {
    const std::string suffix = '_' + std::to_string(number);
    key = legal_key(name, longest - suffix.size(), alphabet) + suffix;
  }
  return keys[name] = key;
}

}  // namespace lockstep::mlflow
