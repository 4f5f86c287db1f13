#include "run/files/metrics_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "run/files/csv.h"

namespace lockstep {
namespace {

// What a column of the text holds, where that is not a metric's index.
constexpr std::size_t kStep = std::numeric_limits<std::size_t>::max();
constexpr std::size_t kEpoch = kStep - 1;
constexpr std::size_t kUnnamed = kStep - 2;

std::string plain(std::string_view cell) { return to_lower(trim(cell)); }

std::string header_cell(const std::string& name) {
  const bool marked = name.empty() || name.starts_with('\'') || name.ends_with(' ') ||
                      csv::could_be_formula(name) || plain(name) == "step" ||
                      plain(name) == "epoch";
  return csv::quote(marked ? "'" + name : name);
}

std::string name_in(std::string_view cell) {
  cell.remove_prefix(cell.find_first_not_of(' '));
  if (cell.starts_with('\'')) return csv::readable(cell.substr(1));
  return csv::readable(cell.substr(0, cell.find_last_not_of(' ') + 1));
}

bool is_blank(const std::vector<std::string>& cells) {
  return std::ranges::all_of(cells, [](const std::string& cell) { return trim(cell).empty(); });
}

/// pandas may have saved a step as "10.0".
std::optional<std::int64_t> read_step(std::string_view cell) {
  if (const auto whole = parse_int(cell)) return whole;
  const auto real = parse_double(cell);
  if (!real || *real != std::floor(*real) || std::abs(*real) >= 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*real);
}

/// A spreadsheet that separates cells by semicolons or tabs may write decimal commas.
std::string with_decimal_point(std::string_view cell, char separator) {
  std::string number(trim(cell));
  if (separator != ',') std::ranges::replace(number, ',', '.');
  return parse_double(number) ? number : std::string(trim(cell));
}

/// The separator with which the text's first record is a header, if it is one.
std::optional<char> header_separator(std::string_view text) {
  for (const char separator : {',', ';', '\t'}) {
    std::string_view rest = text;
    const csv::Record record = csv::take_record(rest, separator);
    if (std::ranges::count(record.cells, "step", plain) > 0) return separator;
  }
  return std::nullopt;
}

std::optional<std::int64_t> step_of_row(const std::vector<std::string>& cells,
                                        const std::vector<std::size_t>& columns, char separator) {
  const auto at = static_cast<std::size_t>(std::ranges::find(columns, kStep) - columns.begin());
  return at < cells.size() ? read_step(with_decimal_point(cells[at], separator)) : std::nullopt;
}

}  // namespace

MetricsTable::MetricsTable(std::string_view text) {
  read(text, std::bind_front(&MetricsTable::read_row, this));
}

void MetricsTable::scan(
    std::string_view text,
    const std::function<void(const std::string&, std::int64_t, double)>& visit) {
  MetricsTable table;
  table.read(text, [&](const auto& cells, const auto& columns, char separator) {
    const auto step = step_of_row(cells, columns, separator);
    for (std::size_t i = 0; step && i < std::min(cells.size(), columns.size()); ++i) {
      if (columns[i] >= kUnnamed || cells[i].empty()) continue;
      auto value = parse_double(cells[i]);
      if (!value) value = parse_double(with_decimal_point(cells[i], separator));
      if (value) visit(table.names_[columns[i]], *step, *value);
    }
  });
}

void MetricsTable::read(std::string_view text, const RowReader& on_row) {
  const bool has_mark = text.starts_with("\xEF\xBB\xBF");
  if (has_mark) text.remove_prefix(3);
  std::optional<char> separator;
  while (!text.empty() && !(separator = header_separator(text))) {
    const csv::Record title = csv::take_record(text, ',');
    skipped_lines_ = skipped_lines_ || !is_blank(title.cells);
  }
  if (!separator) return;

  std::string_view header = text;
  std::vector<std::size_t> columns;
  for (const std::string& cell : csv::take_record(text, *separator).cells) {
    const std::string word = plain(cell);
    if (word == "step" && std::ranges::count(columns, kStep) == 0) {
      columns.push_back(kStep);
    } else if (word == "epoch" && std::ranges::count(columns, kEpoch) == 0) {
      columns.push_back(kEpoch);
    } else if (word.empty()) {
      columns.push_back(kUnnamed);  // Such as the index that pandas adds.
    } else {
      columns.push_back(column(name_in(cell)));
    }
  }
  header.remove_suffix(text.size());

  // Another program may leave its last line unended; in a file of ours, that line is torn.
  const bool saved_by_another = has_mark || *separator != ',' || !header.ends_with('\n') ||
                                header.ends_with("\r\n") || !header.starts_with("step,epoch");
  while (!text.empty()) {
    const csv::Record record = csv::take_record(text, *separator);
    const bool whole = record.ended || (saved_by_another && record.cells.size() == columns.size());
    if (whole && !is_blank(record.cells)) on_row(record.cells, columns, *separator);
    // A quote that is never closed takes the lines after it along.
    if (!whole && record.cells.back().find('\n') != std::string::npos) skipped_lines_ = true;
  }
}

void MetricsTable::read_row(const std::vector<std::string>& cells,
                            const std::vector<std::size_t>& columns, char separator) {
  const auto step = step_of_row(cells, columns, separator);
  if (!step) {
    skipped_lines_ = true;
    return;
  }
  Row& row = rows_[*step];
  row.cells.resize(names_.size());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::string text = with_decimal_point(cells[i], separator);
    if (text.empty()) continue;
    if (i >= columns.size()) {
      skipped_lines_ = true;
    } else if (columns[i] != kStep && columns[i] != kUnnamed) {
      (columns[i] == kEpoch ? row.epoch : row.cells[columns[i]]) = csv::quote(csv::readable(text));
    }
  }
}

std::size_t MetricsTable::column(const std::string& name) {
  const auto [found, is_new] = columns_.try_emplace(name, names_.size());
  if (is_new) names_.push_back(name);
  return found->second;
}

bool MetricsTable::has_columns_for(const std::map<std::string, double>& values) const {
  return std::ranges::all_of(
      values, [&](const auto& value) { return columns_.contains(csv::readable(value.first)); });
}

std::optional<std::int64_t> MetricsTable::newest_step() const {
  if (rows_.empty()) return std::nullopt;
  return rows_.rbegin()->first;
}

std::map<std::int64_t, double> MetricsTable::series(const std::string& name) const {
  std::map<std::int64_t, double> values;
  const auto found = columns_.find(name);
  if (found == columns_.end()) return values;
  for (const auto& [step, row] : rows_) {
    if (found->second >= row.cells.size()) continue;
    if (const auto value = parse_double(row.cells[found->second])) values[step] = *value;
  }
  return values;
}

void MetricsTable::merge(std::int64_t step, std::int64_t epoch,
                         const std::map<std::string, double>& values) {
  Row& row = rows_[step];
  if (row.epoch.empty()) row.epoch = std::to_string(epoch);
  for (const auto& [name, value] : values) {
    const std::size_t index = column(csv::readable(name));
    row.cells.resize(names_.size());
    row.cells[index] = std::isnan(value) ? "nan" : fmt::format("{}", value);
  }
}

void MetricsTable::drop_after(std::int64_t step) {
  rows_.erase(rows_.upper_bound(step), rows_.end());
}

void MetricsTable::keep_only_newest() {
  if (!rows_.empty()) rows_.erase(rows_.begin(), std::prev(rows_.end()));
}

std::string MetricsTable::format_row(std::int64_t step, const Row& row) const {
  std::string line = fmt::format("{},{}", step, row.epoch);
  for (const std::string& cell : row.cells) line.append(",").append(cell);
  return line.append(names_.size() - row.cells.size(), ',') + '\n';
}

std::string MetricsTable::newest_line() const {
  return rows_.empty() ? "" : format_row(rows_.rbegin()->first, rows_.rbegin()->second);
}

std::string MetricsTable::text() const {
  std::string text = "step,epoch";
  for (const std::string& name : names_) text.append(",").append(header_cell(name));
  text += '\n';
  for (const auto& [step, row] : rows_) text += format_row(step, row);
  return text;
}

}  // namespace lockstep
