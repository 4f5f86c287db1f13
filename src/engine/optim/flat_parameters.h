#pragma once
#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/data/batching.h"
#include "engine/optim/named_parameters.h"

namespace lockstep {

/// Fused kernels round their vector body and their scalar tail differently. Starting and ending
/// every piece at a multiple of this leaves no tail, so no way of cutting a bucket changes a bit.
inline constexpr std::int64_t kAlignment = 64;

struct FlatParameter {
  std::string name;
  std::vector<at::Tensor> handles;  ///< Several, for weights that were tied by sharing memory.
  at::Tensor values;                ///< A view into its bucket.
  at::Tensor gradient;              ///< Likewise.
  std::size_t bucket = 0;
  Range range;  ///< In its bucket, with padding.

  /// Its elements within any tensor that is laid out as its bucket is.
  [[nodiscard]] at::Tensor view_in(const at::Tensor& flat) const;
};

/// Where gradients or parameters are sharded, the whole tensors have memory only while in use.
struct Bucket {
  at::Tensor values;
  at::Tensor gradients;
  at::Tensor message;  ///< `gradients`, followed in the last bucket by room for the control block.
  Range parameters;
  Range owned;              ///< The elements that this rank updates. With replication, all of them.
  at::Tensor owned_values;  ///< A view of `values`, unless the bucket is a block's.
  at::Tensor owned_gradients;  ///< A view of `gradients`, unless those are sharded.
  int block = kNoBlock;
};

struct Layout {
  int owner = 0;   ///< This rank, among those that divide each bucket.
  int owners = 1;  ///< With 1, nothing is sharded.
  bool shards_gradients = false;
  std::map<const void*, int> block_of{};  ///< By TensorImpl: the parameters that are sharded too.
  bool tolerates_overflow = false;        ///< A gradient that is not finite is no error.
  /// Only gradients go into buckets, for an optimizer that needs no more. Requires one owner.
  bool leaves_values = false;
  /// The program zeroes the gradients itself. What it leaves counts once, from rank 0.
  bool keeps_gradients = false;
};

/// Moves parameters and their gradients into flat buckets, in the order that backward reaches them.
/// Their places depend on the model and `layout` alone, so rounding is the same after a resume.
class FlatParameters {
 public:
  /// Throws UsageError for parameters that are not float32 or float64, or that overlap in part.
  FlatParameters(const NamedParameters& trainable, Layout layout);
  FlatParameters(const FlatParameters&) = delete;
  FlatParameters& operator=(const FlatParameters&) = delete;
  ~FlatParameters();

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<FlatParameter>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }
  /// Gives the last bucket room for a control block of `size` elements.
  void reserve_control(std::int64_t size);

  /// Called during backward when a gradient has been added to a parameter, which may be the last
  /// that its bucket awaited.
  using Listener = std::function<void(std::size_t parameter, bool completes_bucket)>;
  void listen(Listener listener) { listeners_.push_back(std::move(listener)); }
  /// Before a backward pass: each bucket awaits all of its parameters that are not frozen.
  void await_gradients();
  [[nodiscard]] bool is_complete(std::size_t bucket) const { return awaited_[bucket] <= 0; }

  /// Forgets gradients. The next backward writes rather than adds, so nothing is zeroed.
  void release_gradients();
  void release_gradients(const Bucket& bucket);
  /// Completes a bucket's gradients, with zeros for the parameters that have none. On the CPU,
  /// throws Error, naming the parameter, if one is not finite. Returns whether it is sure that
  /// their sum over the ranks will be finite, if every rank is.
  bool seal(std::size_t index);
  [[nodiscard]] bool has_gradient(std::size_t parameter) const;

  /// After the exchange: shows the summed gradient as `grad()`, unless it is sharded or unused.
  void expose_gradient(std::size_t index, bool used);
  /// Whether some rank used it, and no hook has dropped its gradient since.
  [[nodiscard]] bool is_to_be_updated(std::size_t parameter) const;
  /// Before the update: takes back into the buckets any values or gradients that the program has
  /// replaced, as with set_data, rather than changed in place.
  void reclaim(bool blocks_are_whole);
  /// False once the program has given a parameter another shape, order in memory or type.
  [[nodiscard]] bool fits() const;

 private:
  [[nodiscard]] int block_of(const FlatParameter& parameter) const;
  void add_bucket(Range parameters);
  void after_accumulation(std::size_t index);
  [[nodiscard]] bool can_wait_for_bucket(std::size_t index) const;
  static void make_room(const Bucket& bucket);
  void adopt_gradient(std::size_t index);
  /// Those of its gradients that could wait, in one copy.
  void adopt_together(const Bucket& bucket);

  Layout layout_;
  std::vector<FlatParameter> parameters_;
  std::vector<Bucket> buckets_;
  std::vector<std::int64_t> awaited_;
  std::vector<bool> used_;
  std::vector<Listener> listeners_;
  std::vector<std::shared_ptr<void>> hooks_;
};

/// Whether a FlatParameters takes tensors of this type.
[[nodiscard]] inline bool suits_buckets(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble;
}

}  // namespace lockstep
