#pragma once
#include <lockstep/data.h>

#include <cstdint>
#include <vector>

namespace lockstep {

class Group;
class ParameterShards;

/// Makes sure that all ranks still hold the same parameters. They apply the same updates, so a
/// difference comes from a program that rewrites a weight from its own samples, or from faulty
/// hardware. With one rank, every call returns at once.
class WeightAgreement {
 public:
  /// `shards` may be null. Parameters that it has divided have no copies to compare.
  WeightAgreement(NamedTensors parameters, Group& group, const ParameterShards* shards);

  /// Collective. Throws Error, naming a tensor and the ranks, if any parameter differs.
  void check() const;

  /// From now on, notices parameters that are changed in place.
  void watch();
  /// Whether this rank has changed any since. Throws Error for a divided one, whose change is lost.
  [[nodiscard]] bool has_rewritten() const;
  /// Collective, for when some rank has; call it before an update can hide the difference. Ranks
  /// that did not run the program's code (`ran`) adopt the result. The rest must have the same.
  void check_rewritten(bool ran) const;

 private:
  [[nodiscard]] NamedTensors whole(NamedTensors tensors) const;
  [[nodiscard]] NamedTensors rewritten() const;
  void compare(const NamedTensors& tensors) const;

  NamedTensors parameters_;
  Group& group_;
  const ParameterShards* shards_;
  std::vector<std::int64_t> versions_;  // In the order of `parameters_`.
};

}  // namespace lockstep
