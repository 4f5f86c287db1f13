#include "jobs/sweep/results/leaderboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/secrets.h"
#include "base/text.h"
#include "jobs/shell.h"
#include "options/values.h"
#include "run/files/csv.h"
#include "run/terminal/progress_text.h"

namespace lockstep::sweep {
namespace {

using Row = std::vector<std::string>;

constexpr std::size_t kWidestValue = 40;

double value_of(const Trial& trial) {
  return trial.result ? trial.result->value : std::numeric_limits<double>::quiet_NaN();
}

bool is_fixed_column(const std::string& name) {
  return name == "trial" || name == "status" || name == "step" || name == "cause" ||
         name == "run_dir";
}

Row header(const Plan& plan) {
  Row names{"trial"};
  for (const Parameter& parameter : plan.parameters) {
    const bool taken = is_fixed_column(parameter.name) || parameter.name == plan.metric;
    names.push_back((taken ? "param." : "") + parameter.name);
  }
  names.push_back((is_fixed_column(plan.metric) ? "metric." : "") + plan.metric);
  names.insert(names.end(), {"status", "step", "cause"});
  return names;
}

Row row_of(const Plan& plan, const Trial& trial, std::string value) {
  Row cells{std::to_string(trial.number)};
  for (std::string& text : plan.shown_values(trial.number)) cells.push_back(std::move(text));
  cells.insert(cells.end(), {std::move(value), std::string(status_name(trial.status)),
                             trial.result ? std::to_string(trial.result->step) : "", trial.cause});
  return cells;
}

/// A failed trial's last value is no result, and a reader that sorts by the metric must not see it.
bool has_value(const Trial& trial) {
  return trial.status != Status::kFailed && std::isfinite(value_of(trial));
}

std::string short_value(const Trial& trial) {
  return has_value(trial) ? fmt::format("{:.6g}", value_of(trial)) : "";
}

std::string csv_line(Row cells) {
  for (std::string& cell : cells) {
    const bool is_number = options::read_real(cell) && trim(cell) == cell;
    if (!is_number) cell = csv::text_cell(cell);
  }
  return join(cells, ",") + '\n';
}

std::vector<Trial> rows_to_show(const std::vector<Trial>& trials, std::size_t most) {
  const auto urgent = [](const Trial& trial) {
    return trial.status == Status::kRunning || trial.status == Status::kFailed;
  };
  const auto urgent_count = static_cast<std::size_t>(std::ranges::count_if(trials, urgent));
  const std::size_t others = trials.size() - urgent_count;
  std::size_t other_places = std::min(others, most - std::min(urgent_count, most / 2));
  std::size_t urgent_places = most - other_places;
  std::vector<Trial> kept;
  for (const Trial& trial : trials) {
    std::size_t& places = urgent(trial) ? urgent_places : other_places;
    if (places == 0) continue;
    --places;
    kept.push_back(trial);
  }
  return kept;
}

}  // namespace

std::vector<Trial> ranked(const Plan& plan, std::vector<Trial> trials) {
  std::ranges::sort(trials, [&](const Trial& a, const Trial& b) {
    if (a.status != b.status) return a.status < b.status;
    if (a.status != Status::kFailed) {
      if (is_better(value_of(a), value_of(b), plan.maximize)) return true;
      if (is_better(value_of(b), value_of(a), plan.maximize)) return false;
    }
    return a.number < b.number;
  });
  return trials;
}

const Trial* best_of(const std::vector<Trial>& trials) {
  return !trials.empty() && trials.front().status == Status::kFinished ? &trials.front() : nullptr;
}

std::string leaderboard_csv(const Plan& plan, const std::vector<Trial>& trials) {
  Row names = header(plan);
  names.emplace_back("run_dir");
  std::string text = csv_line(std::move(names));
  for (const Trial& trial : trials) {
    Row cells = row_of(plan, trial, has_value(trial) ? fmt::format("{}", value_of(trial)) : "");
    cells.push_back(plan.run_dir(trial.number).filename().string());
    text += csv_line(std::move(cells));
  }
  return text;
}

std::vector<std::string> leaderboard_table(const Plan& plan, const std::vector<Trial>& trials,
                                           std::size_t most_rows) {
  std::vector<Row> rows{header(plan)};
  for (const Trial& trial : rows_to_show(trials, most_rows)) {
    rows.push_back(row_of(plan, trial, short_value(trial)));
  }
  if (std::ranges::all_of(trials, &std::string::empty, &Trial::cause)) rows[0].back().clear();
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column + 1 < rows[0].size(); ++column) {
    std::size_t width = 0;
    for (const Row& row : rows) width = std::clamp(row[column].size(), width, kWidestValue);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      lines[i] += fmt::format("{0:<{1}.{1}}  ", printable(rows[i][column]), width);
    }
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    lines[i] = std::string(trim(lines[i] + printable(rows[i].back())));
  }
  return lines;
}

std::string tally(const std::vector<Trial>& trials) {
  std::map<Status, int> counts;
  for (const Trial& trial : trials) ++counts[trial.status];
  std::vector<std::string> parts;
  for (const auto& [status, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, status_name(status)));
  }
  return count_of(std::ssize(trials), "trial") + ": " + join(parts, ", ");
}

std::string status_line(const Plan& plan, const Trial& trial) {
  std::string news = trial.cause;
  if (trial.status == Status::kRunning) {
    news = jobs::shell_line(redact_command_line(plan.arguments(trial.number)));
  }
  if (trial.status == Status::kFinished) news = plan.metric + " " + short_value(trial);
  return printable(fmt::format("trial {} {}{}{}", trial.number, status_name(trial.status),
                               news.empty() ? "" : ": ", news));
}

std::string reproducing_command(const Plan& plan, const Trial& trial, Secrets secrets) {
  std::vector<std::string> words = plan.all_words(trial.number);
  const auto sets_seed = [](const std::string& word) {
    return word == "--seed" || word.starts_with("--seed=");
  };
  if (trial.seed && std::ranges::none_of(words, sets_seed)) {
    add_trainer_flag(words, "--seed", std::to_string(*trial.seed));
  }
  std::string line =
      jobs::shell_line(secrets == Secrets::kMasked ? redact_command_line(words) : words);
  // A lockstep program makes its own run directory. Any other was promised one that exists.
  if (trial.seed) return line;
  if (plan.on == "azureml") return line + " --run-dir " + jobs::shell_word("${{outputs.runs}}");
  return fmt::format("{} --run-dir \"$(mktemp -d {})\"", line,
                     jobs::shell_word((plan.root / "again-XXXXXX").string()));
}

}  // namespace lockstep::sweep
