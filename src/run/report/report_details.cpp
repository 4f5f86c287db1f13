#include <lockstep/error.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "base/utf8.h"
#include "run/files/csv.h"
#include "run/files/layout.h"
#include "run/files/media.h"
#include "run/report/report_data.h"

namespace lockstep::report {
namespace {

using Json = nlohmann::json;
using Cells = std::vector<std::string>;

constexpr std::size_t kMostBytes = std::size_t{256} << 20U;

[[noreturn]] void refuse(const Path& file) {
  throw UsageError(file.string() + " is damaged", "restore it, or move it away");
}

/// Empty if there is no such file.
std::string read_text(const Path& file) {
  if (std::error_code absent; !is_regular_file(file, absent)) return "";
  const std::string text = read_file(file, kMostBytes);
  if (text.find('\0') != std::string::npos) refuse(file);
  return std::string(without_byte_order_mark(text));
}

std::int64_t count_in(const std::string& cell, const Path& file) {
  const std::int64_t count = parse_int(cell).value_or(-1);
  if (count < 0) refuse(file);
  return count;
}

Json read_accuracies(const Path& file) {
  Json classes = Json::array();
  bool is_header = true;
  read_records(file, [&](const Cells& cells) {
    if (cells.size() < 3) refuse(file);
    if (std::exchange(is_header, false)) return;
    classes.push_back(
        Json::array({cell_text(cells[0]), count_in(cells[1], file), count_in(cells[2], file)}));
  });
  return classes;
}

/// Only the cells that are not zero, which with many classes are few. Null if there is no matrix.
Json read_confusion(const Path& file) {
  Json classes = Json::array();
  Json counts = Json::array();
  std::size_t width = 0;
  read_records(file, [&](const Cells& cells) {
    const std::size_t above = std::exchange(width, cells.size());
    if (above == 0) return;
    if (above != width) refuse(file);
    for (std::size_t column = 1; column < width; ++column) {
      const std::int64_t count = count_in(cells[column], file);
      if (count > 0) counts.push_back(Json::array({classes.size(), column - 1, count}));
    }
    classes.push_back(cell_text(cells[0]));
  });
  if (width == 0) return nullptr;
  if (classes.size() + 1 != width) refuse(file);
  return {{"classes", classes}, {"cells", counts}};
}

/// As [name, step, is an image, content]. Each name's last comes first, and then others from ever
/// finer divisions of its history, while there is room.
Json read_media(const Path& folder) {
  constexpr std::size_t kMostDivisions = 16;
  std::size_t room = std::size_t{8} << 20U;
  std::map<std::pair<std::string, bool>, std::vector<LoggedMedia>> series;
  for (const LoggedMedia& one : list_media(folder.parent_path()))
    series[{one.name, one.is_image}].push_back(one);
  Json shown = Json::array();
  std::set<Path> seen;
  for (std::size_t parts = 1; parts <= kMostDivisions; parts *= 2) {
    for (const auto& [key, all] : series) {
      for (std::size_t part = 0; part < (parts == 1 ? 1 : parts + 1); ++part) {
        const LoggedMedia& one = all[(all.size() - 1) * (parts - part) / parts];
        if (std::error_code gone; !seen.insert(one.file).second || file_size(one.file, gone) > room)
          continue;
        const std::string bytes = read_file(one.file, kMostMediaBytes);
        room -= std::min(room, bytes.size());
        shown.push_back(
            Json::array({one.name, one.step, one.is_image, one.is_image ? base64(bytes) : bytes}));
      }
    }
  }
  return shown;
}

}  // namespace

std::string cell_text(std::string_view cell) {
  return std::string(cell.substr(cell.starts_with('\'') ? 1 : 0));
}

void read_records(const Path& file, const std::function<void(const Cells&)>& read) {
  const std::string whole = read_text(file);
  std::string_view text = whole;
  while (!text.empty()) {
    const Cells cells = csv::take_record(text).cells;
    if (cells.size() > 1 || !trim(cells[0]).empty()) read(cells);
  }
}

void add_details(const Path& run_dir, Json& run) {
  const auto add = [&](const char* key, const char* name, const auto& read) {
    try {
      run[key] = read(run_dir / name);
    } catch (const Error& error) {
      run["problems"].push_back(error.what());
    }
  };
  add("classes", run_file::kClassAccuracy, read_accuracies);
  add("confusion", run_file::kConfusionMatrix, read_confusion);
  add("media", run_file::kMedia, read_media);
  add("profile", run_file::kProfile, read_text);
}

}  // namespace lockstep::report
