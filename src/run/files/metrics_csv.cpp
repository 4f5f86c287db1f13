#include "run/files/metrics_csv.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "base/console.h"
#include "base/hash.h"
#include "base/text.h"
#include "run/files/csv.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostMetricsBytes = std::size_t{1} << 32U;
constexpr std::size_t kFirstMetric = 2;

bool write_at(int fd, std::string_view bytes, std::size_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(written));
    offset += static_cast<std::size_t>(written);
  }
  return true;
}

bool truncate_to(int fd, std::size_t size) {
  return ::ftruncate(fd, static_cast<off_t>(size)) == 0;
}

std::string header_cell(const std::string& name) {
  const std::string plain = to_lower(trim(name));
  const bool marked = name.empty() || name.starts_with('\'') || name.ends_with(' ') ||
                      csv::could_be_formula(name) || plain == "step" || plain == "epoch";
  return csv::quote(marked ? "'" + name : name);
}

std::string name_in(std::string_view cell) {
  if (cell.starts_with('\'')) return csv::readable(cell.substr(1));
  // Other programs pad with spaces. Any other blank is part of the name.
  cell.remove_prefix(std::min(cell.find_first_not_of(' '), cell.size()));
  return csv::readable(cell.substr(0, cell.find_last_not_of(' ') + 1));
}

bool is_blank_line(const csv::Record& record) {
  return record.cells.size() == 1 && record.cells[0].empty();
}

std::int64_t step_of_row(std::string_view row) {
  return parse_int(row.substr(0, row.find(','))).value_or(0);
}

}  // namespace

void scan_metrics(std::string_view text,
                  const std::function<void(const std::string&, std::int64_t, double)>& visit) {
  const std::vector<std::string> header = csv::take_record(text).cells;
  std::vector<std::string> names;
  std::ranges::transform(header, std::back_inserter(names), name_in);
  const auto column = [&](std::string_view name) {
    return static_cast<std::size_t>(std::ranges::find(header, name, trim) - header.begin());
  };
  const std::size_t step_column = column("step");
  const std::size_t epoch_column = column("epoch");
  while (!text.empty() && step_column < header.size()) {
    const auto [cells, ended] = csv::take_record(text);
    const auto step = step_column < cells.size() ? parse_int(cells[step_column]) : std::nullopt;
    for (std::size_t i = 0; ended && step && i < std::min(cells.size(), header.size()); ++i) {
      if (i == step_column || i == epoch_column || header[i].empty()) continue;
      if (const auto value = parse_double(cells[i])) visit(names[i], *step, *value);
    }
  }
}

MetricsCsv::MetricsCsv(Path file, std::int64_t resume_step) : file_(std::move(file)) {
  if (exists(file_)) {
    const std::string old = read_file(file_, kMostMetricsBytes);
    if (!take_over(old, resume_step)) {
      set_aside(old, "has text that lockstep did not write, and goes on without it");
    }
  }
  store();
}

bool MetricsCsv::take_over(std::string_view old, std::int64_t resume_step) {
  if (old.empty()) return true;
  const std::vector<std::string> header = csv::take_record(old).cells;
  std::map<std::string, std::size_t> columns;
  for (std::size_t i = kFirstMetric; i < header.size(); ++i) columns[name_in(header[i])] = i;
  if (columns.size() + kFirstMetric != header.size() || header[0] != "step" ||
      header[1] != "epoch") {
    return false;
  }
  if (resume_step > 0) {
    columns_ = std::move(columns);
    text_.reserve(old.size());
    text_.pop_back();
    for (std::size_t i = kFirstMetric; i < header.size(); ++i) {
      text_ += ',' + header_cell(name_in(header[i]));
    }
    header_size_ = text_.append("\n").size();
  }

  const auto is_number = [](const std::string& cell) {
    return cell.empty() || (parse_double(cell) && trim(cell) == cell);
  };
  bool is_all_ours = true;
  for (std::int64_t previous = -1; !old.empty();) {
    const csv::Record record = csv::take_record(old);
    if (is_blank_line(record)) continue;
    if (!record.ended) return is_all_ours && record.cells.back().find('\n') == std::string::npos;
    const std::int64_t step = parse_int(record.cells[0]).value_or(-1);
    if (step <= previous || record.cells.size() != header.size() ||
        !std::ranges::all_of(record.cells, is_number)) {
      is_all_ours = false;
      continue;
    }
    previous = step;
    if (resume_step > 0 && step <= resume_step) text_.append(join(record.cells, ",")).append("\n");
  }
  return is_all_ours;
}

void MetricsCsv::set_aside(std::string_view text, const char* reason) const {
  const Path copy = Path(file_) += ".old-" + sha256_hex(text).substr(0, 8);
  replace_file(copy, text);
  console::warn(
      fmt::format("{} {}; {} is the file as it was", file_.string(), reason, copy.string()));
}

void MetricsCsv::store() {
  is_stored_ = false;
  replace_file(file_, text_);
  fd_ = std::make_shared<const UniqueFd>(open_file(file_, O_WRONLY));
  stored_size_ = text_.size();
  is_stored_ = true;
}

// Looking up the path is slow on a network file system, so a mere row asks only the descriptor.
void MetricsCsv::restore_if_changed(bool look_at_path) {
  struct stat ours{};
  struct stat named{};
  const bool is_intact =
      ::fstat(fd_->get(), &ours) == 0 && ours.st_nlink > 0 &&
      std::cmp_equal(ours.st_size, stored_size_) &&
      (!look_at_path || (::stat(file_.c_str(), &named) == 0 && named.st_ino == ours.st_ino));
  if (is_intact) return;
  const std::string found = exists(file_) ? read_file(file_, kMostMetricsBytes) : "";
  if (!text_.starts_with(found)) set_aside(found, "was changed during the run, and is put back");
  store();
}

void MetricsCsv::add_columns(const std::map<std::string, double>& values) {
  std::string text = text_.substr(0, header_size_ - 1);
  const std::size_t before = columns_.size();
  for (const auto& entry : values) {
    const std::string name = csv::readable(entry.first);
    const bool is_new = columns_.try_emplace(name, kFirstMetric + columns_.size()).second;
    if (is_new) text += ',' + header_cell(name);
  }
  if (columns_.size() == before) return;
  const std::string_view rows = std::string_view(text_).substr(header_size_);
  header_size_ = text.append("\n").size();
  for (const char letter : rows) {
    if (letter == '\n') text.append(columns_.size() - before, ',');
    text += letter;
  }
  text_ = std::move(text);
  is_stored_ = false;
}

void MetricsCsv::replace_last_row(std::size_t offset, const std::string& row) {
  const int fd = fd_->get();
  const std::string_view old_row = std::string_view(text_).substr(offset);
  // Until the file is cut, a shorter row is followed by blank lines, which readers skip.
  std::string padded = row;
  const bool shrinks = row.size() < old_row.size();
  if (shrinks) padded.resize(old_row.size(), '\n');
  if (write_at(fd, padded, offset) && (!shrinks || truncate_to(fd, offset + row.size()))) {
    stored_size_ = text_.replace(offset, std::string::npos, row).size();
    return;
  }
  const int error = errno;
  if (write_at(fd, old_row, offset)) truncate_to(fd, text_.size());  // No torn row on a full disk.
  is_stored_ = false;
  errno = error;
  throw_file_error("write", file_);
}

void MetricsCsv::write(std::int64_t step, std::int64_t epoch,
                       const std::map<std::string, double>& values) {
  const std::scoped_lock lock(mutex_);
  restore_if_changed(/*look_at_path=*/false);
  add_columns(values);

  // [begin, end) is the step's row, or the place for it. It is nearly always the last.
  std::size_t begin = text_.size();
  std::size_t end = begin;
  while (begin > header_size_ && begin == end) {
    const std::size_t previous = text_.rfind('\n', begin - 2) + 1;
    const std::int64_t its_step = step_of_row(std::string_view(text_).substr(previous));
    if (its_step < step) break;
    begin = previous;
    if (its_step > step) end = begin;
  }
  std::vector<std::string> cells =
      begin < end ? split(std::string_view(text_).substr(begin, end - begin - 1), ',')
                  : std::vector{std::to_string(step), std::to_string(epoch)};
  cells.resize(kFirstMetric + columns_.size());
  for (const auto& [name, value] : values) {
    cells[columns_.at(csv::readable(name))] = std::isnan(value) ? "nan" : fmt::format("{}", value);
  }
  const std::string row = join(cells, ",") + '\n';
  if (is_stored_ && end == text_.size()) return replace_last_row(begin, row);
  text_.replace(begin, end - begin, row);
  store();
}

void MetricsCsv::sync() {
  std::unique_lock lock(mutex_);
  restore_if_changed(/*look_at_path=*/true);
  const std::shared_ptr<const UniqueFd> fd = fd_;
  lock.unlock();
  if (::fsync(fd->get()) != 0 && errno != EINVAL && errno != ENOTSUP) {
    throw_file_error("sync", file_);
  }
}

}  // namespace lockstep
