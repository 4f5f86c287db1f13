#pragma once
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace lockstep {

struct ProgressView;

/// Shows how training goes: on a terminal as a bar, redrawn at most ten times a second, and
/// otherwise as a plain line after 5 seconds and then every 30. For one thread.
class ProgressBar {
 public:
  struct Report {
    std::int64_t step = 0;
    std::int64_t epoch = 0;                     ///< Shown as it is given.
    std::optional<std::int64_t> total_steps{};  ///< Of the whole run.
    std::optional<double> epoch_fraction{};     ///< Fills the bar if there is no total.
    std::int64_t samples = 0;                   ///< Of this step, on all ranks.
    double loss = 0;
  };
  /// The time since any fixed moment.
  using Clock = std::function<std::chrono::duration<double>()>;

  explicit ProgressBar(bool on_terminal);
  ProgressBar(bool on_terminal, Clock clock);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Call after every step. Takes nanoseconds unless it is time to draw.
  void update(const Report& report);

  /// Call after every validation batch, with the part done if that is known.
  void show_validation(std::optional<double> fraction);

  /// Prints a line of metrics that stays.
  void line(std::int64_t step, std::int64_t epoch, const std::map<std::string, double>& metrics);

  /// Keeps a metric out of those lines, with or without the suffixes that the Trainer adds.
  void hide(const std::string& name) { hidden_.insert(name); }

  /// Takes the bar away until the next update.
  void clear();

 private:
  [[nodiscard]] bool is_due(double now);
  void draw(const ProgressView& view);

  /// Sums in which old terms fade, so that their ratios are smooth.
  struct Recent {
    double seconds = 0;
    double samples = 0;
  };

  /// The first report, from which the time left is reckoned.
  struct Start {
    double time = 0;
    std::int64_t step = 0;
  };

  bool on_terminal_;
  Clock clock_;
  double next_draw_;
  bool bar_shown_ = false;
  Report latest_;
  std::optional<double> last_step_time_;  ///< Unset before the first step and after validation.
  std::optional<Start> start_;
  Recent recent_;
  double loss_sum_ = 0;
  double loss_weight_ = 0;
  std::set<std::string> hidden_;
};

/// False also for TERM=dumb.
[[nodiscard]] bool stdout_is_terminal();

struct LayerSummary {
  std::string name{};
  std::string type{};
  std::int64_t parameters = 0;
  std::int64_t trainable = 0;
};

/// A table of the layers with their totals, with no newline at its end.
[[nodiscard]] std::string format_model_summary(const std::vector<LayerSummary>& layers);

}  // namespace lockstep
