#include "jobs/sweep/results/live_table.h"

#include <fmt/format.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdio>

#include "base/console.h"
#include "jobs/sweep/results/leaderboard.h"

namespace lockstep::sweep {

LiveTable::LiveTable(const Plan& plan, const std::vector<Trial>& trials, const Environment& env)
    : plan_(plan), on_terminal_(::isatty(STDOUT_FILENO) != 0 && variable(env, "TERM") != "dumb") {
  for (const Trial& trial : trials) told_.push_back(trial.status);
}

LiveTable::~LiveTable() { hide(); }

void LiveTable::show(const std::vector<Trial>& trials) {
  if (!on_terminal_) {
    for (const Trial& trial : trials) {
      if (std::exchange(told_.at(trial.number), trial.status) == trial.status) continue;
      console::info(status_line(plan_, trial));
    }
    return;
  }
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col < 2) {
    size = {.ws_row = 24, .ws_col = 80};
  }
  // What wraps or scrolls away could not be erased.
  const auto rows = static_cast<std::size_t>(std::max(size.ws_row - 4, 1));
  std::vector<std::string> lines = leaderboard_table(plan_, ranked(plan_, trials), rows);
  lines.push_back(tally(trials));
  for (std::string& line : lines) line = fmt::format("{:.{}}", line, size.ws_col - 1);
  draw(std::move(lines));
}

void LiveTable::draw(std::vector<std::string> lines) {
  if (lines == drawn_) return;
  std::string text = drawn_.empty() ? "" : fmt::format("\r\x1b[{}A\x1b[J", drawn_.size());
  for (const std::string& line : lines) text += line + '\n';
  (void)std::fputs(text.c_str(), stdout);
  (void)std::fflush(stdout);
  drawn_ = std::move(lines);
}

}  // namespace lockstep::sweep
