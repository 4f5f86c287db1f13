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

std::string text_of(const Schedule& schedule) {
  return std::visit(
      Overloaded{[](const StepSchedule& s) {
                   return fmt::format("step(size={} gamma={} interval={})", s.step_size, s.gamma,
                                      s.interval == Interval::kStep ? "step" : "epoch");
                 },
                 [](const CosineSchedule& s) {
                   return fmt::format("cosine(total_steps={} final_factor={})",
                                      s.total_steps ? std::to_string(*s.total_steps) : "planned",
                                      s.final_factor);
                 },
                 [](const WarmupSchedule& s) { return fmt::format("warmup(steps={})", s.steps); },
                 [](const PlateauSchedule& s) {
                   return fmt::format(
                       "plateau(monitor={} factor={} patience={} threshold={} min_factor={})",
                       s.monitor, s.factor, s.patience, s.threshold, s.min_factor);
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
          [](const PlateauSchedule& s) { return s.factor > 0 && s.factor < 1 && s.patience >= 0; }},
      schedule);
}

}  // namespace

Scheduler::Scheduler(std::vector<Schedule> schedules, std::optional<std::int64_t> planned_steps)
    : schedules_(std::move(schedules)),
      plateaus_(schedules_.size(), {.best = std::numeric_limits<double>::quiet_NaN()}),
      planned_steps_(planned_steps.value_or(0)) {
  for (const Schedule& schedule : schedules_) {
    if (!in_range(schedule)) {
      throw UsageError("this schedule has a setting out of range: " + text_of(schedule),
                       "give positive lengths, and a plateau factor between 0 and 1");
    }
    if (const auto* warmup = std::get_if<WarmupSchedule>(&schedule)) warmup_steps_ = warmup->steps;
    if (const auto* plateau = std::get_if<PlateauSchedule>(&schedule)) {
      console::info(
          fmt::format("the learning rate drops when {} stops {}", plateau->monitor,
                      higher_is_better(plateau->monitor, plateau->mode) ? "rising" : "falling"));
    }
    const auto* cosine = std::get_if<CosineSchedule>(&schedule);
    if (cosine != nullptr && !cosine->total_steps && !planned_steps) {
      throw UsageError("a cosine schedule needs a length, and this run's is not known",
                       "give --max-steps, or the schedule's total_steps");
    }
  }
}

double Scheduler::factor(std::int64_t step, std::int64_t epoch) const {
  const auto share = [](std::int64_t part, std::int64_t whole) {
    if (part >= whole) return 1.0;
    return part <= 0 ? 0.0 : static_cast<double>(part) / static_cast<double>(whole);
  };
  double product = 1;
  for (std::size_t i = 0; i < schedules_.size(); ++i) {
    product *=
        std::visit(Overloaded{[&](const StepSchedule& s) {
                                const std::int64_t drops =
                                    (s.interval == Interval::kStep ? step : epoch) / s.step_size;
                                return std::pow(s.gamma, static_cast<double>(drops));
                              },
                              [&](const CosineSchedule& s) {
                                const double done =
                                    share(step - warmup_steps_,
                                          s.total_steps.value_or(planned_steps_) - warmup_steps_);
                                return std::lerp(s.final_factor, 1.0,
                                                 (1 + std::cos(std::numbers::pi * done)) / 2);
                              },
                              [&](const WarmupSchedule& s) { return share(step + 1, s.steps); },
                              [&](const PlateauSchedule&) { return plateaus_[i].factor; }},
                   schedules_[i]);
  }
  return product;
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

const CosineSchedule* Scheduler::cosine() const {
  for (const Schedule& schedule : schedules_) {
    if (const auto* found = std::get_if<CosineSchedule>(&schedule)) return found;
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
