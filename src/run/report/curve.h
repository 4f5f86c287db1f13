#pragma once
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/os/files.h"

namespace lockstep {

struct Point {
  double x = 0;
  double y = 0;  ///< May be NaN or infinite.
};

/// By name. Each has at least one point, and is in order of x.
using Curves = std::map<std::string, std::vector<Point>>;

/// The metrics of a run's metrics.csv by step; none if there is no such file. Of two values for a
/// step, the later counts. Throws UsageError if the file cannot be read or is over 4 GiB.
[[nodiscard]] Curves read_curves(const Path& run_dir);

/// Neighbouring points, summed up. `mean`, `low` and `high` are of the finite values; if there are
/// none, each is the last value.
struct Stretch {
  double first_x = 0;
  double last_x = 0;
  double mean = 0;
  double low = 0;
  double high = 0;
  std::size_t not_finite = 0;
};

/// At most `most` stretches (3 or more) that cover all points, so no spike is lost. The first and
/// the last point stand alone, and so does every point if there is room.
[[nodiscard]] std::vector<Stretch> thin(std::span<const Point> points, std::size_t most);

}  // namespace lockstep
