#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/sweep.h>

#include <algorithm>

#include "base/console.h"
#include "jobs/sweep/run.h"
#include "options/parser.h"
#include "options/trainer_flags.h"

namespace lockstep {
namespace {

/// A slip is found here, and not by each trial after its hours in a queue.
void check_against_flags(const sweep::Plan& plan, const Flags& flags) {
  TrainerOptions unused;
  options::FlagList all = options::FlagSet::of(flags).flags;
  for (options::Flag& flag : options::trainer_flags(unused)) all.push_back(std::move(flag));
  (void)options::read_levels({plan.command.begin() + 1, plan.command.end()}, all, nullptr);
  for (std::size_t trial = 0; trial < plan.trials.size(); ++trial) {
    (void)options::read_levels(plan.arguments(trial), all, nullptr);
  }
}

}  // namespace

Sweep::Sweep(Flags& flags, std::string metric, std::string mode)
    : flags_(&flags), metric_(std::move(metric)), mode_(std::move(mode)) {
  options::FlagSet::of(flags).description +=
      "\n\nWith `sweep` as its first argument, it searches for good values: see `sweep --help`.";
}

Sweep& Sweep::tune(std::string flag, std::string values) {
  tunables_.push_back({.flag = std::move(flag), .text = std::move(values)});
  return *this;
}

Sweep& Sweep::tune(std::string flag, std::initializer_list<double> values) {
  tunables_.push_back({.flag = std::move(flag)});
  for (const double value : values) tunables_.back().list.push_back(fmt::format("{}", value));
  return *this;
}

Sweep& Sweep::tune(std::string flag, std::initializer_list<const char*> values) {
  tunables_.push_back({.flag = std::move(flag), .list = {values.begin(), values.end()}});
  return *this;
}

std::optional<int> Sweep::run_if_asked(int argc, char** argv) const {
  if (argc < 2 || std::string_view(argv[1]) != "sweep") return std::nullopt;
  try {
    sweep::Declared declared{.program = argv[0], .metric = metric_, .mode = mode_};
    for (const auto& [flag, text, list] : tunables_) {
      declared.parameters.push_back(text ? sweep::parse_parameter(flag, *text, "Sweep::tune")
                                         : sweep::list_parameter(flag, list, "Sweep::tune"));
    }
    std::optional<sweep::Request> request =
        sweep::parse_request({argv + 2, argv + argc}, declared, current_environment());
    if (!request) return 0;
    check_against_flags(request->plan, *flags_);
    return sweep::run(std::move(*request));
  } catch (const UsageError& error) {
    console::error(error.what());
    return 2;
  } catch (const std::exception& error) {
    console::error(error.what());
    return 1;
  }
}

}  // namespace lockstep
