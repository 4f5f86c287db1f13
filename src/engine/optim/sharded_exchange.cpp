#include "engine/comm/collective_scheduler.h"
#include "engine/comm/group.h"
#include "engine/optim/gradient_exchange.h"
#include "engine/optim/gradient_math.h"
#include "engine/torch_compat/storage.h"

namespace lockstep {
namespace {

/// A bucket's gradients have memory only from their first arrival until they have been added to
/// their owners' shards. Sums are linear, so when another rank asks, this one gives what it has.
class ShardedExchange final : public GradientExchange {
 public:
  explicit ShardedExchange(const ExchangeParts& parts)
      : flat_(parts.parameters),
        control_(parts.control),
        group_(parts.group),
        collective_scheduler_(parts.collective_scheduler),
        compresses_(parts.compresses) {
    collective_scheduler_.offer(
        CollectiveScheduler::kReduceBucket,
        [this](const CollectiveScheduler::Operation& operation) { reduce(operation.subject); });
    flat_.listen([this](std::size_t index, bool completes_bucket) {
      control_.mark_used(index);
      if (completes_bucket) ask_to_reduce(flat_.parameters()[index].bucket);
    });
  }
  ShardedExchange(const ShardedExchange&) = delete;
  ShardedExchange& operator=(const ShardedExchange&) = delete;
  ~ShardedExchange() override {
    collective_scheduler_.offer(CollectiveScheduler::kReduceBucket, {});
  }

  void begin_step(std::int64_t /*slots*/) override {
    finish_reducing();
    for (const Bucket& bucket : flat_.buckets()) {
      drop(bucket);
      torch_compat::ensure_memory(bucket.owned_gradients);
      bucket.owned_gradients.zero_();
    }
  }

  void after_micro_batch(std::int64_t /*slot*/) override {
    for (std::size_t index = 0; index < flat_.buckets().size(); ++index) ask_to_reduce(index);
  }

  void after_filler() override { after_micro_batch(0); }

  void finish() override {
    finish_reducing();
    const at::Tensor message = control_.message();
    flag_non_finite_gradients(flat_, ControlBlock::entry_of(message, ControlBlock::kNotFinite));
    group_.all_reduce(kGradientExchange, message);
    control_.read_from(message, group_);
  }

 private:
  void ask_to_reduce(std::size_t index) {
    if (torch_compat::has_memory(flat_.buckets()[index].gradients)) {
      collective_scheduler_.ask(CollectiveScheduler::kReduceBucket,
                                static_cast<std::int64_t>(index));
    }
  }

  void reduce(std::size_t index) {
    const Bucket& bucket = flat_.buckets()[index];
    flat_.seal(index);
    const bool narrows = compresses_ && bucket.gradients.scalar_type() == at::kFloat;
    const at::Tensor whole = torch_compat::take_memory(bucket.gradients);
    drop(bucket);
    finish_reducing();
    reducing_ = group_.start_reduce_scatter(
        kGradientExchange, narrows ? whole.to(at::kBFloat16) : whole, bucket.owned_gradients);
  }

  void finish_reducing() {
    if (reducing_) std::exchange(reducing_, {})();
  }

  void drop(const Bucket& bucket) {
    flat_.release_gradients(bucket);
    torch_compat::free_memory(bucket.gradients);
  }

  FlatParameters& flat_;
  ControlBlock& control_;
  Group& group_;
  CollectiveScheduler& collective_scheduler_;
  bool compresses_;
  Wait reducing_;  // One bucket is on its way while the backward pass fills the next.
};

}  // namespace

std::unique_ptr<GradientExchange> make_sharded_exchange(const ExchangeParts& parts) {
  return std::make_unique<ShardedExchange>(parts);
}

}  // namespace lockstep
