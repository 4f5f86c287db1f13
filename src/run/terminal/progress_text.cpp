#include "run/terminal/progress_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "run/terminal/progress.h"

namespace lockstep {
namespace {

constexpr std::size_t kWidestBar = 30;
constexpr std::size_t kNarrowestBar = 5;

std::string with_commas(std::int64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::optional<double> part_done(const ProgressView& view) {
  if (!view.fraction || std::isnan(*view.fraction)) return std::nullopt;
  return std::clamp(*view.fraction, 0.0, 1.0);
}

std::string format_position(const ProgressView& view) {
  return fmt::format("epoch {}  step {}{}{}", view.epoch, view.step,
                     view.total_steps ? fmt::format("/{}", *view.total_steps) : "",
                     view.validating ? "  validating" : "");
}

std::string format_figures(const ProgressView& view) {
  std::string text;
  if (const auto done = part_done(view)) text += fmt::format(" {:3.0f}%", std::floor(*done * 100));
  if (view.loss) text += "  loss " + format_value(*view.loss);
  if (view.samples_per_second) text += "  " + format_rate(*view.samples_per_second);
  if (view.seconds_left) text += "  " + format_duration(*view.seconds_left) + " left";
  return text;
}

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; }, '?');
  return text;
}

std::string format_value(double value) {
  const double size = std::abs(value);
  if (size != 0 && (size < 1e-3 || size >= 1e6)) return fmt::format("{:.2e}", value);
  return fmt::format("{:.{}f}", value, size < 1000 ? 4 : 1);
}

std::string format_rate(double rate) {
  if (rate >= 1e6) return fmt::format("{:.2f}M samples/s", rate / 1e6);
  if (rate >= 1e4) return fmt::format("{:.1f}k samples/s", rate / 1e3);
  return fmt::format("{:.{}f} samples/s", rate, rate < 100 ? 1 : 0);
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(std::clamp(seconds, 0.0, 1e12)));
  const std::int64_t minutes = whole / 60;
  const std::int64_t hours = minutes / 60;
  if (hours >= 24) return fmt::format("{}d {}h", hours / 24, hours % 24);
  if (hours > 0) return fmt::format("{}:{:02}:{:02}", hours, minutes % 60, whole % 60);
  return fmt::format("{}:{:02}", minutes, whole % 60);
}

std::string format_progress_line(const ProgressView& view) {
  return format_position(view) + format_figures(view);
}

std::string format_progress_bar(const ProgressView& view, std::size_t columns) {
  const std::size_t room = std::max<std::size_t>(columns, 1) - 1;
  std::string line = format_progress_line(view);
  const std::size_t taken = line.size() + std::string_view(" []").size();
  if (const auto done = part_done(view); done && taken + kNarrowestBar <= room) {
    const std::size_t width = std::min(room - taken, kWidestBar);
    std::string bar(static_cast<std::size_t>(*done * static_cast<double>(width)), '=');
    if (bar.size() < width) bar += '>';
    return fmt::format("{} [{:<{}}]{}", format_position(view), bar, width, format_figures(view));
  }
  // Whole figures go, since a number that is cut short is a wrong one.
  ProgressView less = view;
  for (auto* figure : {&less.samples_per_second, &less.fraction, &less.seconds_left, &less.loss}) {
    if (line.size() <= room) return line;
    figure->reset();
    line = format_progress_line(less);
  }
  return line.size() <= room ? line : "";
}

std::string format_metrics_line(std::int64_t step, std::int64_t epoch,
                                const std::map<std::string, double>& metrics) {
  std::string line = fmt::format("epoch {:<3}  step {:<7}", epoch, step);
  for (const auto& [name, value] : metrics) {
    line += fmt::format("  {} {:<8}", printable(name), format_value(value));
  }
  return std::string(trim(line));
}

std::string format_model_summary(const std::vector<LayerSummary>& layers) {
  using Row = std::array<std::string, 4>;
  std::vector<Row> rows = {{"Layer", "Type", "Parameters", "Trainable"}};
  LayerSummary total;
  for (const LayerSummary& layer : layers) {
    rows.push_back({printable(layer.name), printable(layer.type), with_commas(layer.parameters),
                    with_commas(layer.trainable)});
    total.parameters += layer.parameters;
    total.trainable += layer.trainable;
  }
  rows.push_back({"Total", "", with_commas(total.parameters), with_commas(total.trainable)});

  std::array<std::size_t, 4> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  lines.reserve(rows.size() + 2);
  for (const Row& row : rows) {
    lines.push_back(fmt::format("{:<{}}  {:<{}}  {:>{}}  {:>{}}", row[0], widths[0], row[1],
                                widths[1], row[2], widths[2], row[3], widths[3]));
  }
  const std::string rule(lines.front().size(), '-');
  if (!layers.empty()) lines.insert(lines.end() - 1, rule);
  lines.insert(lines.begin() + 1, rule);
  return join(lines, "\n");
}

}  // namespace lockstep
