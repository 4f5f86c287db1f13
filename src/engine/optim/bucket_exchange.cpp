#include <lockstep/error.h>

#include "engine/comm/collective_scheduler.h"
#include "engine/comm/group.h"
#include "engine/optim/gradient_exchange.h"
#include "engine/optim/gradient_math.h"

namespace lockstep {
namespace {

class BucketExchange final : public GradientExchange {
 public:
  explicit BucketExchange(const ExchangeParts& parts)
      : flat_(parts.parameters),
        control_(parts.control),
        group_(parts.group),
        collective_scheduler_(parts.collective_scheduler),
        compresses_(parts.compresses) {
    flat_.reserve_control(control_.size());
    const Bucket& last = flat_.buckets().back();
    control_in_message_ = last.message.slice(0, last.gradients.numel());
    not_finite_ = ControlBlock::entry_of(control_in_message_, ControlBlock::kNotFinite);
    unchecked_ = ControlBlock::entry_of(control_in_message_, ControlBlock::kUnchecked);
    flat_.listen([this](std::size_t index, bool /*completes_bucket*/) { gradient_ready(index); });
  }

  void begin_step(std::int64_t /*slots*/) override {
    if (!flat_.layout().keeps_gradients || group_.rank() != 0) flat_.release_gradients();
    started_ = 0;
    overlapping_ = false;
  }

  // A rank with no samples starts its buckets after the collective scheduler, so with one, all
  // ranks must.
  void before_last_backward() override {
    overlapping_ = group_.overlaps() && !collective_scheduler_.has_topics();
  }

  void finish() override {
    overlapping_ = false;
    const std::size_t last = flat_.buckets().size() - 1;
    while (started_ < last + (compresses_ ? 1 : 0)) start_next_bucket();
    if (!compresses_) seal(last);
    for (std::size_t i = 0; i < flat_.parameters().size(); ++i) {
      if (flat_.has_gradient(i)) control_.mark_used(i);
    }
    if (group_.size() == 1 && !control_.raised(ControlBlock::kUnchecked)) return;
    control_.write_to(control_in_message_);
    group_.all_reduce(kGradientExchange,
                      compresses_ ? control_in_message_ : flat_.buckets()[last].message);
    if (!unchecked_.is_cpu() || unchecked_.item<double>() > 0) {
      flag_non_finite_gradients(flat_, not_finite_);
    }
    control_.read_from(control_in_message_, group_);
  }

 private:
  // Buckets start in index order on every rank, whichever parameters each has used. The last one
  // waits for the control block.
  void gradient_ready(std::size_t index) {
    if (!overlapping_) return;
    const FlatParameter& parameter = flat_.parameters()[index];
    if (parameter.bucket < started_) {
      throw Error(parameter.name + " got a second gradient after its first had been sent",
                  "nested backward passes over shared weights need --deterministic");
    }
    while (started_ + 1 < flat_.buckets().size() && flat_.is_complete(started_)) {
      start_next_bucket();
    }
  }

  void seal(std::size_t bucket) {
    if (!flat_.seal(bucket)) control_.raise(ControlBlock::kUnchecked);
  }

  void start_next_bucket() {
    seal(started_);
    const at::Tensor& gradients = flat_.buckets()[started_++].gradients;
    compresses_ ? group_.start_compressed_all_reduce(gradients)
                : group_.start_all_reduce(gradients);
  }

  FlatParameters& flat_;
  ControlBlock& control_;
  Group& group_;
  const CollectiveScheduler& collective_scheduler_;
  bool compresses_;
  at::Tensor control_in_message_;
  at::Tensor not_finite_;
  at::Tensor unchecked_;
  std::size_t started_ = 0;
  bool overlapping_ = false;
};

}  // namespace

std::unique_ptr<GradientExchange> make_bucket_exchange(const ExchangeParts& parts) {
  return std::make_unique<BucketExchange>(parts);
}

}  // namespace lockstep
