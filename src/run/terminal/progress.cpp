#include "run/terminal/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <utility>

#include "base/console.h"
#include "base/os/environment.h"
#include "run/terminal/progress_text.h"

namespace lockstep {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr double kFirstLineSeconds = 5;
constexpr double kLineSeconds = 30;
constexpr double kLossDecay = 0.98;  ///< The loss shown is that of about the last 50 steps.
constexpr double kRateSeconds = 4;   ///< The rate shown is that of about this much training.

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(bool on_terminal)
    : ProgressBar(on_terminal, [] { return std::chrono::steady_clock::now().time_since_epoch(); }) {
}

ProgressBar::ProgressBar(bool on_terminal, Clock clock)
    : on_terminal_(on_terminal),
      clock_(std::move(clock)),
      next_draw_(clock_().count() + (on_terminal ? 0 : kFirstLineSeconds)) {}

ProgressBar::~ProgressBar() { clear(); }

bool ProgressBar::is_due(double now) {
  if (now < next_draw_) return false;
  next_draw_ = now + (on_terminal_ ? kRedrawSeconds : kLineSeconds);
  return true;
}

void ProgressBar::draw(const ProgressView& view) {
  if (on_terminal_) {
    console::show_status(format_progress_bar(view, terminal_columns()));
    bar_shown_ = true;
  } else {
    console::info(format_progress_line(view));
  }
}

void ProgressBar::update(const Report& report) {
  const double now = clock_().count();
  latest_ = report;
  if (!start_) start_ = Start{.time = now, .step = report.step};
  if (const auto before = std::exchange(last_step_time_, now)) {
    const double seconds = now - *before;
    const double kept = kRateSeconds / (kRateSeconds + seconds);
    recent_.seconds = (recent_.seconds * kept) + seconds;
    recent_.samples = (recent_.samples * kept) + static_cast<double>(report.samples);
  }
  if (std::isfinite(report.loss)) {
    loss_sum_ = (loss_sum_ * kLossDecay) + report.loss;
    loss_weight_ = (loss_weight_ * kLossDecay) + 1;
  }
  if (!is_due(now)) return;

  ProgressView view{.step = report.step,
                    .epoch = report.epoch,
                    .total_steps = report.total_steps,
                    .fraction = report.epoch_fraction};
  if (loss_weight_ > 0) view.loss = loss_sum_ / loss_weight_;
  if (recent_.seconds > 0) view.samples_per_second = recent_.samples / recent_.seconds;
  if (report.total_steps && *report.total_steps > 0) {
    view.fraction = static_cast<double>(report.step) / static_cast<double>(*report.total_steps);
    // From the whole run's pace, which includes validation and saving.
    if (const std::int64_t steps = report.step - start_->step; steps > 0) {
      view.seconds_left = (now - start_->time) / static_cast<double>(steps) *
                          static_cast<double>(*report.total_steps - report.step);
    }
  }
  draw(view);
}

void ProgressBar::show_validation(std::optional<double> fraction) {
  last_step_time_.reset();
  if (!is_due(clock_().count())) return;
  draw({.step = latest_.step,
        .epoch = latest_.epoch,
        .total_steps = latest_.total_steps,
        .validating = true,
        .fraction = fraction});
}

void ProgressBar::line(std::int64_t step, std::int64_t epoch,
                       const std::map<std::string, double>& metrics) {
  clear();
  std::map<std::string, double> shown = metrics;
  std::erase_if(shown, [&](const auto& metric) {
    const std::string name = metric.first.substr(0, metric.first.rfind("/dataloader_idx_"));
    const bool has_suffix = name.ends_with("_step") || name.ends_with("_epoch");
    return hidden_.contains(name) ||
           (has_suffix && hidden_.contains(name.substr(0, name.rfind('_'))));
  });
  console::info(format_metrics_line(step, epoch, shown));
}

void ProgressBar::clear() {
  if (std::exchange(bar_shown_, false)) console::show_status("");
}

bool stdout_is_terminal() {
  return ::isatty(STDOUT_FILENO) == 1 && variable(current_environment(), "TERM") != "dumb";
}

}  // namespace lockstep
