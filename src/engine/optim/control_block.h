#pragma once
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace lockstep {

class Group;

/// What the ranks tell each other at every step, so that all act on it at the same step.
///
/// It is summed with the last gradients. Each entry is a small count or has a single writer, so the
/// sum is exact in any order.
class ControlBlock {
 public:
  enum Flag : std::uint8_t {
    kRequest,    ///< A rank wants to stop or save. The details follow in a collective of their own.
    kMoreData,   ///< A rank has data for another step of this epoch.
    kNotFinite,  ///< The summed gradients are not finite.
    kUnchecked,  ///< A rank cannot vouch that they will be, so the sum must be looked at.
    kRewritten,  ///< A rank has changed a parameter in place during its micro-batches.
    kFlagCount
  };

  struct Totals {
    std::int64_t samples = 0;
    std::int64_t samples_used = 0;  ///< Without those of skipped micro-batches.
    double weight = 0;
    double weighted_loss = 0;
    std::optional<int> rank_of_bad_loss;  ///< The first whose loss is not finite.
  };

  struct Sizes {
    std::int64_t parameters = 0;
    std::int64_t buffers = 0;
    std::int64_t slots = 0;
  };
  /// The block lives on the host, and travels as a message on `device`.
  ControlBlock(const Sizes& sizes, int rank, at::Device device);

  [[nodiscard]] std::int64_t size() const { return size_; }
  void write_to(const at::Tensor& message) const;
  [[nodiscard]] at::Tensor message() const;
  [[nodiscard]] static at::Tensor entry_of(const at::Tensor& message, Flag flag) {
    return message.narrow(0, flag, 1);
  }
  /// Takes the summed message. On a GPU, this is the step's one wait.
  void read_from(const at::Tensor& message, Group& group);

  void clear();

  void raise(Flag flag) { entries_[flag] = 1; }
  [[nodiscard]] bool raised(Flag flag) const { return entries_[flag] > 0; }

  void mark_used(std::size_t parameter) { entries_[kFlagCount + parameter] = 1; }
  [[nodiscard]] bool used(std::size_t parameter) const {
    return entries_[kFlagCount + parameter] > 0;
  }

  void mark_changed(std::size_t buffer) { entries_[buffers_at_ + buffer] = 1; }
  [[nodiscard]] bool changed(std::size_t buffer) const {
    return entries_[buffers_at_ + buffer] > 0;
  }

  /// A skipped micro-batch has samples but no weight.
  void record(std::int64_t slot, std::int64_t samples, double weight, double loss);
  /// Adds a loss that is on the GPU, and so reaches the host only with the summed message.
  void record_unread_loss(std::int64_t slot, const at::Tensor& loss);
  /// Summed in slot order.
  [[nodiscard]] Totals totals() const;

 private:
  std::int64_t buffers_at_;
  std::int64_t slots_at_;
  std::int64_t size_;
  int rank_;
  at::Device device_;
  at::Tensor tensor_;
  float* entries_;
  std::vector<std::pair<std::int64_t, at::Tensor>> unread_losses_;
};

}  // namespace lockstep
