#include "run/files/csv.h"

#include "base/utf8.h"

namespace lockstep::csv {

Record take_record(std::string_view& text) {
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
    } else if (!in_quotes && letter == ',') {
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
    const std::size_t size = text.front() == '\0' ? 0 : first_character_size(text);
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
