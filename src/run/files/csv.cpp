#include "run/files/csv.h"

#include <cstdint>

namespace lockstep::csv {
namespace {

/// The bytes of the UTF-8 character that starts `text`; 0 if there is none, or it is U+0000.
std::size_t character_size(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead == 0 ? 0 : 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t size = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < size) return 0;
  std::uint32_t code = lead & (0x7FU >> size);
  for (const char letter : text.substr(1, size - 1)) {
    const auto byte = static_cast<unsigned char>(letter);
    if ((byte & 0xC0U) != 0x80) return 0;
    code = (code << 6U) | (byte & 0x3FU);
  }
  const bool overlong = (size == 3 && code < 0x800) || (size == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code > 0x10FFFF ? 0 : size;
}

}  // namespace

Record take_record(std::string_view& text, char separator) {
  Record record{.cells = {""}};
  bool in_quotes = false;
  while (!text.empty() && !record.ended) {
    const char letter = text.front();
    text.remove_prefix(1);
    std::string& cell = record.cells.back();
    if (in_quotes && letter == '"' && text.starts_with('"')) {
      cell += letter;
      text.remove_prefix(1);
    } else if (letter == '"' && (in_quotes || cell.empty())) {
      in_quotes = !in_quotes;
    } else if (!in_quotes && letter == separator) {
      record.cells.emplace_back();
    } else if (!in_quotes && (letter == '\n' || letter == '\r')) {
      if (letter == '\r' && text.starts_with('\n')) text.remove_prefix(1);
      record.ended = true;
    } else {
      cell += letter;
    }
  }
  return record;
}

std::string quote(std::string_view text) {
  // Some spreadsheets split at semicolons or tabs.
  if (text.find_first_of(",;\t\"\r\n") == std::string_view::npos) return std::string(text);
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

bool could_be_formula(std::string_view text) { return text.find_first_of("=+-@ \t\r\n") == 0; }

std::string readable(std::string_view text) {
  std::string clean;
  while (!text.empty()) {
    const std::size_t size = character_size(text);
    clean += size == 0 ? "?" : text.substr(0, size);
    text.remove_prefix(size == 0 ? 1 : size);
  }
  return clean;
}

std::string text_cell(std::string_view text) {
  const bool marked = could_be_formula(text) || text.starts_with('\'');
  return quote((marked ? "'" : "") + readable(text));
}

}  // namespace lockstep::csv
