#pragma once
#include <cstdint>
#include <vector>

namespace lockstep {

/// Samples a second over all steps but the first tenth, in memory that grows only logarithmically.
class Throughput {
 public:
  void add_step(std::int64_t samples, double seconds) {
    now_ = {now_.steps + 1, now_.samples + samples, now_.seconds + seconds};
    if (now_.steps > marks_.back().steps + marks_.back().steps / 64) marks_.push_back(now_);
  }

  [[nodiscard]] std::int64_t steps() const { return now_.steps; }

  /// Requires a step.
  [[nodiscard]] double samples_per_second() const {
    auto from = marks_.begin();
    while (from->steps < now_.steps / 10) ++from;
    return static_cast<double>(now_.samples - from->samples) / (now_.seconds - from->seconds);
  }

 private:
  struct Totals {
    std::int64_t steps = 0;
    std::int64_t samples = 0;
    double seconds = 0;
  };

  Totals now_;
  std::vector<Totals> marks_{Totals{}};
};

}  // namespace lockstep
