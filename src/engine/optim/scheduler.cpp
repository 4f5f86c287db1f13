#include "engine/optim/scheduler.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/console.h"
#include "base/text.h"

namespace lockstep {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

const char* name_of(Interval interval) { return interval == Interval::kStep ? "step" : "epoch"; }

std::string length_text(std::optional<std::int64_t> steps) {
  return steps ? std::to_string(*steps) : "planned";
}

std::string text_of(const Schedule& schedule) {
  return std::visit(
      Overloaded{[](const StepSchedule& s) {
                   return fmt::format("step(size={} gamma={} interval={})", s.step_size, s.gamma,
                                      name_of(s.interval));
                 },
                 [](const CosineSchedule& s) {
                   return fmt::format("cosine(total_steps={} final_factor={})",
                                      length_text(s.total_steps), s.final_factor);
                 },
                 [](const WarmupSchedule& s) { return fmt::format("warmup(steps={})", s.steps); },
                 [](const PlateauSchedule& s) {
                   return fmt::format(
                       "plateau(monitor={} factor={} patience={} threshold={} min_factor={})",
                       s.monitor, s.factor, s.patience, s.threshold, s.min_factor);
                 },
                 [](const LinearSchedule& s) {
                   return fmt::format("linear(total_steps={} start_factor={} final_factor={})",
                                      length_text(s.total_steps), s.start_factor, s.final_factor);
                 },
                 [](const OneCycleSchedule& s) {
                   return fmt::format(
                       "one_cycle(total_steps={} pct_start={} div_factor={} final_div_factor={} "
                       "momentum={})",
                       length_text(s.total_steps), s.pct_start, s.div_factor, s.final_div_factor,
                       s.cycle_momentum ? fmt::format("{}..{}", s.base_momentum, s.max_momentum)
                                        : "fixed");
                 },
                 [](const FunctionSchedule& s) {
                   return fmt::format("function(interval={})", name_of(s.interval));
                 }},
      schedule);
}

bool in_range(const Schedule& schedule) {
  return std::visit(
      Overloaded{
          [](const StepSchedule& s) { return s.step_size > 0 && s.gamma >= 0; },
          [](const CosineSchedule& s) {
            return s.total_steps.value_or(1) > 0 && s.final_factor >= 0;
          },
          [](const WarmupSchedule& s) { return s.steps >= 0; },
          [](const PlateauSchedule& s) { return s.factor > 0 && s.factor < 1 && s.patience >= 0; },
          [](const LinearSchedule& s) {
            return s.total_steps.value_or(1) > 0 && s.start_factor >= 0 && s.final_factor >= 0;
          },
          [](const OneCycleSchedule& s) {
            return s.total_steps.value_or(1) > 0 && s.pct_start >= 0 && s.pct_start <= 1 &&
                   s.div_factor > 0 && s.final_div_factor > 0 && s.base_momentum > 0 &&
                   s.base_momentum <= s.max_momentum && s.max_momentum < 1;
          },
          [](const FunctionSchedule& s) { return s.factor != nullptr; }},
      schedule);
}

std::optional<Scheduler::Span> span_of(const Schedule& schedule) {
  if (const auto* s = std::get_if<CosineSchedule>(&schedule)) return {{"cosine", s->total_steps}};
  if (const auto* s = std::get_if<LinearSchedule>(&schedule)) return {{"linear", s->total_steps}};
  const auto* s = std::get_if<OneCycleSchedule>(&schedule);
  return s == nullptr ? std::nullopt : std::optional(Scheduler::Span{"one-cycle", s->total_steps});
}

double share(double part, double whole) { return part >= whole ? 1 : part <= 0 ? 0 : part / whole; }

/// From 1 down to 0, as `done` goes from 0 to 1.
double half_cosine(double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; }

/// A value that goes from `first` to `turn` while the rate rises, and then to `last`.
double along_cycle(const OneCycleSchedule& cycle, std::int64_t step, std::int64_t planned_steps,
                   double first, double turn, double last) {
  const auto total = static_cast<double>(cycle.total_steps.value_or(planned_steps));
  const double peak = cycle.pct_start * total - 1;
  const auto now = static_cast<double>(step);
  return now <= peak ? std::lerp(turn, first, half_cosine(share(now, peak)))
                     : std::lerp(last, turn, half_cosine(share(now - peak, total - 1 - peak)));
}

double checked_factor(const FunctionSchedule& schedule, std::int64_t passed) {
  const double factor = schedule.factor(passed);
  if (factor >= 0 && std::isfinite(factor)) return factor;
  throw UsageError(fmt::format("the schedule's function gives {} for {} {}", factor,
                               name_of(schedule.interval), passed),
                   "return a finite factor of 0 or more");
}

}  // namespace

Scheduler::Scheduler(std::vector<Schedule> schedules, std::optional<std::int64_t> planned_steps)
    : schedules_(std::move(schedules)),
      plateaus_(schedules_.size(), {.best = std::numeric_limits<double>::quiet_NaN()}),
      planned_steps_(planned_steps.value_or(0)) {
  for (const Schedule& schedule : schedules_) {
    if (!in_range(schedule)) {
      throw UsageError(
          "this schedule has a setting out of range: " + text_of(schedule),
          "give positive lengths and factors, with shares and momenta between 0 and 1");
    }
    if (const auto* warmup = std::get_if<WarmupSchedule>(&schedule)) warmup_steps_ = warmup->steps;
    if (const auto* plateau = std::get_if<PlateauSchedule>(&schedule)) {
      console::info(
          fmt::format("the learning rate drops when {} stops {}", plateau->monitor,
                      higher_is_better(plateau->monitor, plateau->mode) ? "rising" : "falling"));
    }
    if (const auto span = span_of(schedule); span && !span->total_steps && !planned_steps) {
      throw UsageError(
          fmt::format("a {} schedule needs a length, and this run's is not known", span->kind),
          "give --max-steps, or the schedule's total_steps");
    }
  }
}

double Scheduler::factor(std::int64_t step, std::int64_t epoch) const {
  const auto passed = [&](Interval interval) { return interval == Interval::kStep ? step : epoch; };
  const auto done = [&](std::optional<std::int64_t> total_steps) {
    return share(static_cast<double>(step - warmup_steps_),
                 static_cast<double>(total_steps.value_or(planned_steps_) - warmup_steps_));
  };
  double product = 1;
  for (std::size_t i = 0; i < schedules_.size(); ++i) {
    product *= std::visit(
        Overloaded{
            [&](const StepSchedule& s) {
              const std::int64_t drops = passed(s.interval) / s.step_size;
              return std::pow(s.gamma, static_cast<double>(drops));
            },
            [&](const CosineSchedule& s) {
              return std::lerp(s.final_factor, 1.0, half_cosine(done(s.total_steps)));
            },
            [&](const WarmupSchedule& s) {
              return share(static_cast<double>(step + 1), static_cast<double>(s.steps));
            },
            [&](const PlateauSchedule&) { return plateaus_[i].factor; },
            [&](const LinearSchedule& s) {
              return std::lerp(s.start_factor, s.final_factor, done(s.total_steps));
            },
            [&](const OneCycleSchedule& s) {
              const double first = 1 / s.div_factor;
              return along_cycle(s, step, planned_steps_, first, 1, first / s.final_div_factor);
            },
            [&](const FunctionSchedule& s) { return checked_factor(s, passed(s.interval)); }},
        schedules_[i]);
  }
  return product;
}

std::optional<double> Scheduler::momentum(std::int64_t step) const {
  const OneCycleSchedule* const cycle = momentum_cycle_in(schedules_);
  if (cycle == nullptr) return std::nullopt;
  return along_cycle(*cycle, step, planned_steps_, cycle->max_momentum, cycle->base_momentum,
                     cycle->max_momentum);
}

void Scheduler::observe(const std::function<std::optional<double>(const std::string&)>& measured) {
  for (std::size_t i = 0; i < schedules_.size(); ++i) {
    const auto* settings = std::get_if<PlateauSchedule>(&schedules_[i]);
    const auto value = settings == nullptr ? std::nullopt : measured(settings->monitor);
    if (!value) continue;
    Plateau& plateau = plateaus_[i];
    const double gain = higher_is_better(settings->monitor, settings->mode) ? *value - plateau.best
                                                                            : plateau.best - *value;
    const bool improved =
        std::isnan(plateau.best) || gain > settings->threshold * std::abs(plateau.best);
    if (std::isfinite(*value) && improved) {
      plateau.best = *value;
      plateau.misses = 0;
    } else if (++plateau.misses > settings->patience) {
      plateau.factor = std::max(plateau.factor * settings->factor, settings->min_factor);
      plateau.misses = 0;
    }
  }
}

std::optional<Scheduler::Span> Scheduler::span() const {
  for (const Schedule& schedule : schedules_) {
    if (const auto found = span_of(schedule)) return found;
  }
  return std::nullopt;
}

const OneCycleSchedule* momentum_cycle_in(const std::vector<Schedule>& schedules) {
  for (const Schedule& schedule : schedules) {
    const auto* const cycle = std::get_if<OneCycleSchedule>(&schedule);
    if (cycle != nullptr && cycle->cycle_momentum) return cycle;
  }
  return nullptr;
}

std::string Scheduler::describe() const {
  std::vector<std::string> parts;
  std::ranges::transform(schedules_, std::back_inserter(parts), text_of);
  return parts.empty() ? "none" : join(parts, ", ");
}

State Scheduler::save() const {
  State state;
  for (std::size_t i = 0; i < schedules_.size(); ++i) {
    if (!std::holds_alternative<PlateauSchedule>(schedules_[i])) continue;
    state.set(fmt::format("{}/best", i), plateaus_[i].best);
    state.set(fmt::format("{}/misses", i), plateaus_[i].misses);
    state.set(fmt::format("{}/factor", i), plateaus_[i].factor);
  }
  return state;
}

void Scheduler::load(const State& state) {
  for (std::size_t i = 0; i < schedules_.size(); ++i) {
    // A schedule that a resume has added has no state yet.
    if (!std::holds_alternative<PlateauSchedule>(schedules_[i]) ||
        !state.contains(fmt::format("{}/best", i))) {
      continue;
    }
    plateaus_[i] = {state.real(fmt::format("{}/best", i)),
                    state.integer(fmt::format("{}/misses", i)),
                    state.real(fmt::format("{}/factor", i))};
  }
}

}  // namespace lockstep
