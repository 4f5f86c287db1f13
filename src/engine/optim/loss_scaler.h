#pragma once
#include <lockstep/state.h>

#include <cstdint>

namespace lockstep {

/// Keeps float16 gradients in range, with the rules of PyTorch's GradScaler. Every rank learns of
/// an overflow from the same control block, so all hold the same scale.
class LossScaler {
 public:
  [[nodiscard]] double scale() const { return scale_; }
  /// After each step. Throws Error once no scale could be small enough.
  void observe(bool overflowed);

  [[nodiscard]] State save() const;
  void load(const State& state);

 private:
  double scale_ = 65536;
  std::int64_t good_steps_ = 0;
};

}  // namespace lockstep
