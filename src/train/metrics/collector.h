#pragma once
#include <lockstep/data.h>

#include <map>
#include <string>
#include <vector>

namespace lockstep {

class Group;

/// Rows of per-sample values, by name, with the samples that they belong to.
class Collector {
 public:
  /// Throws Error unless `values` has one row for each index.
  void add(const std::string& name, const at::Tensor& values,
           const std::vector<std::int64_t>& indices);
  void clear() { rows_.clear(); }

  /// Collective. All ranks' rows, sorted by sample, as "values/NAME" and "indices/NAME".
  /// Throws Error if rows differ in shape.
  [[nodiscard]] NamedTensors gather(Group& group) const;
  /// Adds what `gather` returned.
  void add_all(const NamedTensors& gathered);

 private:
  struct Rows {
    std::vector<at::Tensor> values;
    std::vector<std::int64_t> indices;
    std::size_t on_host = 0;  ///< So many of `values`, from the first, are known to be.
  };

  void move_to_host();
  [[nodiscard]] NamedTensors sorted() const;

  std::map<std::string, Rows> rows_;
  std::size_t bytes_on_device_ = 0;
};

}  // namespace lockstep
