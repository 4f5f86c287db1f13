#include "engine/comm/group.h"
#include "engine/optim/gradient_exchange.h"
#include "engine/optim/gradient_math.h"
#include "engine/optim/tree_sum.h"

namespace lockstep {
namespace {

class TreeExchange final : public GradientExchange {
 public:
  TreeExchange(FlatParameters& flat, ControlBlock& control, Group& group)
      : flat_(flat), control_(control), group_(group) {
    for (const Bucket& bucket : flat.buckets()) sums_.emplace_back(bucket.gradients, group);
  }

  void begin_step(std::int64_t slots) override {
    flat_.release_gradients();
    for (TreeSum& sum : sums_) sum.begin(slots);
  }

  void after_micro_batch(std::int64_t slot) override {
    for (std::size_t bucket = 0; bucket < sums_.size(); ++bucket) {
      flat_.seal(bucket);
      sums_[bucket].add_leaf(slot);
    }
    for (std::size_t i = 0; i < flat_.parameters().size(); ++i) {
      if (flat_.has_gradient(i)) control_.mark_used(i);
    }
    flat_.release_gradients();
  }

  void after_filler() override { flat_.release_gradients(); }

  void finish() override {
    for (TreeSum& sum : sums_) sum.finish(kGradientExchange);
    const at::Tensor message = control_.message();
    group_.all_reduce(kGradientExchange, message);
    flag_non_finite_gradients(flat_, ControlBlock::entry_of(message, ControlBlock::kNotFinite));
    control_.read_from(message, group_);
  }

 private:
  FlatParameters& flat_;
  ControlBlock& control_;
  Group& group_;
  std::vector<TreeSum> sums_;
};

}  // namespace

std::unique_ptr<GradientExchange> make_tree_exchange(const ExchangeParts& parts) {
  return std::make_unique<TreeExchange>(parts.parameters, parts.control, parts.group);
}

}  // namespace lockstep
