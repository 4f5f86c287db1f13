#pragma once
#include <lockstep/optim.h>

#include <string>
#include <vector>

#include "engine/optim/flat_parameters.h"
#include "train/model.h"
#include "train/position.h"

namespace lockstep {

class Group;

/// Throws UsageError for settings out of range.
[[nodiscard]] std::string describe_averaging(const std::optional<WeightAveragingOptions>& options);

/// The average of the trained parameters and of batch norm's statistics, for one layout. Each rank
/// keeps that of the ranges which it updates, so it is sharded wherever the optimizer is.
class WeightAverage {
 public:
  WeightAverage(const WeightAveragingOptions& options, const std::vector<FlatParameters*>& layouts,
                const Model& model, Group& group);

  /// How many sets of weights it has taken in.
  [[nodiscard]] std::int64_t count() const { return count_; }
  /// Whether the model has the average, and this object the weights that training goes on with.
  [[nodiscard]] bool is_swapped() const { return is_swapped_; }

  /// After each step.
  void add_if_due(const Position& position);
  /// Collective. Blocks that fsdp divides must be divided, and not gathered.
  void swap();

  /// Collective. What this object holds, whole and by the model's names, for ranks that `want` it.
  [[nodiscard]] NamedTensors gather(bool want) const;
  /// The inverse, while the model is whole. What `whole` lacks has never changed, so is the
  /// model's.
  void assign(const NamedTensors& whole, std::int64_t count);

 private:
  struct Part {
    at::Tensor own;  ///< This rank's range of a bucket, or a buffer.
    const FlatParameters* flat = nullptr;
    const Bucket* bucket = nullptr;
    std::string name{};  ///< Of a buffer.
    at::Tensor average{};
  };

  WeightAveragingOptions options_;
  std::vector<FlatParameters*> layouts_;
  const Model& model_;
  Group& group_;
  std::vector<Part> parts_;
  std::int64_t count_ = 0;
  bool is_swapped_ = false;
};

}  // namespace lockstep
