#include <fmt/format.h>
#include <lockstep/error.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/secrets.h"
#include "base/shell_word.h"
#include "base/text.h"
#include "run/files/json_file.h"
#include "run/files/run_state.h"
#include "run/report/report_data.h"

namespace lockstep::report {
namespace {

using Json = nlohmann::json;

constexpr int kSweepFormat = 1;
constexpr std::size_t kMostTrialsWithCurves = 200;

/// The columns are known by their places, since a parameter may have any name. Secrets are masked
/// here too, because earlier sweeps stored them in clear. `command` is the words before a trial's.
Json read_leaderboard(const Path& file, const Json& parameters,
                      const std::vector<std::string>& command) {
  Json trials = Json::array();
  bool is_header = true;
  read_records(file, [&](const std::vector<std::string>& cells) {
    if (cells.size() != parameters.size() + 6) {
      throw UsageError(fmt::format("{} does not have the columns of this sweep", file.string()),
                       "run the sweep's command again, which writes it anew");
    }
    if (std::exchange(is_header, false)) return;
    auto cell = cells.begin();
    Json trial = {{"number", cell_text(*cell++)}, {"values", Json::array()}};
    std::vector<std::string> words = command;
    for (const Json& parameter : parameters) {
      const std::string flag = "--" + parameter["name"].get<std::string>();
      words.insert(words.end(), {flag, cell_text(*cell++)});
      trial["values"].push_back(redact(flag, words.back()));
    }
    if (const auto value = parse_double(cell_text(*cell++))) trial["value"] = number(*value);
    for (const char* const key : {"status", "step", "cause", "run_dir"}) {
      trial[key] = cell_text(*cell++);
    }
    trial["cause"] = redact_output(trial["cause"].get<std::string>(), words);
    trials.push_back(trial);
  });
  return trials;
}

/// `script` with its secrets masked. It is quoted as shell_word quotes.
std::string redact_script(std::string_view script) {
  std::vector<std::string> words(1);
  std::vector<std::string> as_written(1);  // Each with the blank that ends it.
  bool in_quotes = false;
  bool escaped = false;
  for (const char letter : script) {
    as_written.back() += letter;
    const bool is_literal = std::exchange(escaped, false) || (in_quotes && letter != '\'');
    if (is_literal || std::string_view("'\\ \n").find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else if (letter == '\'') {
      in_quotes = !in_quotes;
    } else if (letter == '\\') {
      escaped = true;
    } else {
      words.emplace_back();
      as_written.emplace_back();
    }
  }
  const std::vector<std::string> shown = redact_command_line(words);
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (shown[i] != words[i]) as_written[i] = shell_word(shown[i]) + ' ';
  }
  return join(as_written, "");
}

/// Empty for anyone but the sweep's owner.
std::string read_best_command(const Path& file) {
  std::error_code absent;
  if (!is_regular_file(file, absent) || ::access(file.c_str(), R_OK) != 0) return "";
  const std::string script = read_file(file, std::size_t{16} << 20U);
  std::string_view rest = script;
  while (rest.starts_with('#')) rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
  return redact_script(trim(rest));
}

}  // namespace

Json describe_sweep(const Path& directory) {
  Json sweep;
  std::vector<std::string> command;
  read_json_file(directory / "sweep.json", kSweepFormat, [&](const Json& json) {
    for (const char* const key : {"name", "metric", "mode"}) {
      sweep[key] = json.at(key).get<std::string>();
    }
    for (const char* const key : {"launcher", "command"}) {
      for (const Json& word : json.value(key, Json::array()))
        command.push_back(word.get<std::string>());
    }
    sweep["parameters"] = Json::array();
    for (const Json& parameter : json.at("parameters")) {
      const Json range = parameter.value("range", Json());
      sweep["parameters"].push_back({{"name", parameter.at("name").get<std::string>()},
                                     {"log", range.is_object() && range.value("log", false)}});
    }
  });
  if (sweep.is_null()) return sweep;
  sweep["trials"] = read_leaderboard(directory / "leaderboard.csv", sweep["parameters"], command);
  sweep["best_command"] = read_best_command(directory / "best.sh");

  std::vector<Path> run_dirs;
  for (Json& trial : sweep["trials"]) {
    const Path run_dir = directory / trial["run_dir"].get<std::string>();
    if (run_dirs.size() == kMostTrialsWithCurves || !is_run_directory(run_dir)) continue;
    trial["run"] = run_dirs.size();
    run_dirs.push_back(run_dir);
  }
  Json runs = describe_runs(run_dirs);
  for (const Json& trial : sweep["trials"]) {
    if (trial.contains("run")) runs[trial["run"].get<std::size_t>()]["name"] = trial["run_dir"];
  }
  return {{"title", directory_name(directory)}, {"sweep", sweep}, {"runs", runs}};
}

}  // namespace lockstep::report
