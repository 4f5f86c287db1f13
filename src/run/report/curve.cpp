#include "run/report/curve.h"

#include <algorithm>
#include <cmath>

#include "run/files/layout.h"
#include "run/files/metrics_csv.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostCsvBytes = std::size_t{1} << 32U;

void put_in_order(std::vector<Point>& points) {
  if (std::ranges::adjacent_find(points, std::greater_equal(), &Point::x) == points.end()) return;
  std::ranges::reverse(points);  // So that `unique` keeps the later value.
  std::ranges::stable_sort(points, {}, &Point::x);
  points.erase(std::ranges::unique(points, {}, &Point::x).begin(), points.end());
}

Stretch sum_up(std::span<const Point> points) {
  const double last = points.back().y;
  Stretch stretch{points.front().x, points.back().x, last, last, last};
  long double sum = 0;  // Has the range for any sum of doubles.
  std::size_t finite = 0;
  for (const Point& point : points) {
    if (!std::isfinite(point.y)) continue;
    stretch.low = finite == 0 ? point.y : std::min(stretch.low, point.y);
    stretch.high = finite == 0 ? point.y : std::max(stretch.high, point.y);
    sum += point.y;
    ++finite;
  }
  if (finite > 0) stretch.mean = static_cast<double>(sum / finite);
  stretch.not_finite = points.size() - finite;
  return stretch;
}

}  // namespace

Curves read_curves(const Path& run_dir) {
  const Path file = run_dir / run_file::kMetrics;
  Curves curves;
  if (std::error_code absent; !is_regular_file(file, absent)) return curves;
  scan_metrics(read_file(file, kMostCsvBytes),
               [&](const std::string& name, std::int64_t step, double value) {
                 curves[name].push_back({static_cast<double>(step), value});
               });
  for (auto& [name, points] : curves) put_in_order(points);
  return curves;
}

std::vector<Stretch> thin(std::span<const Point> points, std::size_t most) {
  const std::size_t size = points.size() <= most ? 1 : ((points.size() - 3) / (most - 2)) + 1;
  std::vector<Stretch> stretches;
  while (!points.empty()) {
    const std::size_t count =
        stretches.empty() || points.size() == 1 ? 1 : std::min(size, points.size() - 1);
    stretches.push_back(sum_up(points.first(count)));
    points = points.subspan(count);
  }
  return stretches;
}

}  // namespace lockstep
