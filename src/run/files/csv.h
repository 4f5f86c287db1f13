#pragma once
#include <string>
#include <string_view>
#include <vector>

/// The text of CSV files, as RFC 4180 has it.
namespace lockstep::csv {

struct Record {
  std::vector<std::string> cells{};
  bool ended = false;  ///< By a line break, and not by the end of the text.
};

/// Takes the first record off `text`.
[[nodiscard]] Record take_record(std::string_view& text);

/// `text` as a cell, in quotes if it needs them.
[[nodiscard]] std::string quote(std::string_view text);

/// Whether a spreadsheet might take `text` for a formula.
[[nodiscard]] bool could_be_formula(std::string_view text);

/// `text` with '?' for each zero byte and each byte that is not UTF-8, which readers refuse.
[[nodiscard]] std::string readable(std::string_view text);

/// A user's text as a readable cell, with ' before it if it could be a formula or starts with '.
[[nodiscard]] std::string text_cell(std::string_view text);

}  // namespace lockstep::csv
