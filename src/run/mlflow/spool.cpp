#include "run/mlflow/spool.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/shell_word.h"
#include "run/files/append_lines.h"
#include "run/files/json_file.h"
#include "run/io/file_io.h"

namespace lockstep::mlflow {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Target, run_id, experiment_name, experiment_id, parent_run_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SpoolState, tracking_uri, target, run_name, start_time,
                                   creation_tag, run_id, sent_bytes, keys, params, changed,
                                   registered)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Began, time, params, tags)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stored, media)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ended, time, status, files, register_as, weights_sha256)

namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;  // Of the state, and so of the entries beside it.

Json encode(const Entry& entry) {
  if (const auto* began = std::get_if<Began>(&entry)) return *began;
  if (const auto* ended = std::get_if<Ended>(&entry)) return *ended;
  if (const auto* stored = std::get_if<Stored>(&entry)) return *stored;
  const auto& measured = std::get<Measured>(entry);
  Json metrics = Json::object();
  for (const auto& [name, value] : measured.metrics) {
    metrics[name] = std::isfinite(value) ? Json(value) : Json(spell_non_finite(value));
  }
  return {{"time", measured.time}, {"step", measured.step}, {"metrics", metrics}};
}

std::optional<Entry> decode(const std::string& line) {
  try {
    const Json json = parse_shallow_json(line);
    if (json.contains("params")) return json.get<Began>();
    if (json.contains("status")) return json.get<Ended>();
    if (json.contains("media")) return json.get<Stored>();
    Measured measured{.time = json.at("time"), .step = json.at("step")};
    for (const auto& [name, value] : json.at("metrics").items()) {
      measured.metrics[name] = value.is_string()
                                   ? std::strtod(value.get<std::string>().c_str(), nullptr)
                                   : value.get<double>();
    }
    return measured;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

const char* spell_non_finite(double value) {
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

bool Spool::exists() const {
  std::error_code absent;
  return std::filesystem::exists(state_file(), absent);
}

std::string Spool::sync_command() const { return "lockstep sync " + shell_word(run_dir_.string()); }

RunLock Spool::lock(std::chrono::milliseconds patience) const {
  return RunLock(state_file().parent_path(), patience);
}

void Spool::clear() const {
  save_state({});  // First, so that a crash in between has no new entry sent to the old run.
  replace_file(entries_file(), "");
  replace_held_back({});
}

void Spool::set_aside() const {
  const SpoolState state = load_state();
  const Spool kept(earlier_folder() / std::to_string(state.start_time));
  make_directories(kept.state_file().parent_path());
  copy_file(entries_file(), kept.entries_file(), std::filesystem::copy_options::overwrite_existing);
  sync_path(kept.entries_file());
  kept.replace_held_back(held_back());
  kept.save_state(state);  // Last, since it is what makes a spool exist.
}

std::vector<Spool> Spool::earlier() const {
  std::vector<Spool> spools;
  for (const std::string& name : list_names(earlier_folder())) {
    if (const Spool spool(earlier_folder() / name); spool.exists()) spools.push_back(spool);
  }
  return spools;
}

void Spool::hold_back(const Entry& entry) const {
  append_lines(held_file(), json_line(encode(entry)) + '\n');
}

std::vector<Entry> Spool::held_back() const {
  std::vector<Entry> entries;
  std::ifstream file(held_file(), std::ios::binary);
  for (std::string line; std::getline(file, line);) {
    if (auto entry = decode(line)) entries.push_back(std::move(*entry));
  }
  return entries;
}

void Spool::replace_held_back(const std::vector<Entry>& entries) const {
  std::string lines;
  for (const Entry& entry : entries) lines += json_line(encode(entry)) + '\n';
  if (lines.empty()) {
    remove(held_file());
  } else {
    replace_file(held_file(), lines);
  }
}

SpoolState Spool::load_state() const {
  SpoolState state;
  read_json_file(state_file(), kFormatVersion, [&](const Json& json) {
    state = json;
    state.workspace = json.value("workspace", "");  // The first release had none.
  });
  // A power cut may have taken entries that had been sent.
  std::error_code absent;
  const std::uint64_t size = file_size(entries_file(), absent);
  state.sent_bytes = absent ? 0 : std::min(state.sent_bytes, size);
  return state;
}

void Spool::save_state(const SpoolState& state) const {
  make_directories(state_file().parent_path());
  Json json = state;
  json["workspace"] = state.workspace;
  write_json_file(state_file(), kFormatVersion, std::move(json));
}

void Spool::append(const Entry& entry) const {
  append_lines(entries_file(), json_line(encode(entry)) + '\n');
}

Spool::Piece Spool::read(std::uint64_t offset, std::size_t most_values) const {
  Piece piece{.end = offset};
  std::ifstream file(entries_file(), std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  std::size_t values = 0;
  // A line with no end may still be being written.
  for (std::string line; std::getline(file, line) && !file.eof(); piece.end += line.size() + 1) {
    auto entry = decode(line);
    if (!entry) continue;
    const auto* measured = std::get_if<Measured>(&*entry);
    values += measured != nullptr ? measured->metrics.size() : 1;
    if (values > most_values && !piece.entries.empty()) {
      piece.is_last = false;
      break;
    }
    piece.last_begins = piece.end;
    piece.entries.push_back(std::move(*entry));
  }
  return piece;
}

}  // namespace lockstep::mlflow
