#include "jobs/sweep/search/search.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <set>

#include "base/hash.h"

namespace lockstep::sweep {
namespace {

/// A logarithmic scale makes some whole numbers so rare that the last would take long to draw.
constexpr int kRepeatsBeforeEvenDraws = 20;

std::size_t count_trials(const std::vector<Parameter>& space, std::optional<std::size_t> asked) {
  constexpr std::size_t kTooMany = kMaxTrials + 1;
  std::size_t points = 1;
  for (const Parameter& parameter : space) {
    points = std::min(kTooMany, points * std::min(kTooMany, parameter.size().value_or(kTooMany)));
  }
  const std::size_t count = std::min(points, asked.value_or(points));
  if (count > kMaxTrials) {
    throw UsageError(fmt::format("the search has over {} trials, which is the limit", kMaxTrials),
                     "say how many to run with --trials; --search random spreads them out");
  }
  return count;
}

std::string draw(const Parameter& parameter, std::uint64_t bits, bool evenly) {
  const auto size = parameter.size();
  if (size && (!parameter.range || !parameter.range->log || evenly)) {
    return parameter.value(bits % *size);
  }
  return parameter.range->value_at(static_cast<double>(bits >> 11U) * 0x1p-53);
}

}  // namespace

std::vector<Values> grid_search(const std::vector<Parameter>& space,
                                std::optional<std::size_t> trials) {
  for (const Parameter& parameter : space) {
    if (parameter.range && (!parameter.range->whole || parameter.range->log)) {
      throw UsageError(
          fmt::format("a grid needs to know how many values of {} to try", parameter.name),
          "end its range with their number, as in 1e-4..1e-1:log:4, or use --search random "
          "--trials N");
    }
  }
  std::vector<Values> chosen(count_trials(space, trials), Values(space.size()));
  for (std::size_t trial = 0; trial < chosen.size(); ++trial) {
    std::size_t rest = trial;
    for (std::size_t i = space.size(); i-- > 0;) {
      chosen[trial][i] = space[i].value(rest % *space[i].size());
      rest /= *space[i].size();
    }
  }
  return chosen;
}

std::vector<Values> random_search(const std::vector<Parameter>& space,
                                  std::optional<std::size_t> trials, std::int64_t seed) {
  const std::size_t count = count_trials(space, trials);
  std::vector<Values> chosen;
  std::set<Values> seen;
  std::int64_t draws = 0;
  for (int repeats = 0; chosen.size() < count;) {
    Values values;
    for (const Parameter& parameter : space) {
      values.push_back(
          draw(parameter, derive_seed({seed, draws++}), repeats >= kRepeatsBeforeEvenDraws));
    }
    repeats = seen.insert(values).second ? 0 : repeats + 1;
    if (repeats == 0) chosen.push_back(std::move(values));
  }
  return chosen;
}

}  // namespace lockstep::sweep
