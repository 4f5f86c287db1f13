#include "engine/optim/control_block.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "engine/comm/group.h"
#include "engine/optim/gradient_exchange.h"

namespace lockstep {
namespace {

enum SlotEntry : std::uint8_t { kSamples, kWeight, kLoss, kRank, kSlotSize };

}  // namespace

ControlBlock::ControlBlock(const Sizes& sizes, int rank, at::Device device)
    : buffers_at_(kFlagCount + sizes.parameters),
      slots_at_(buffers_at_ + sizes.buffers),
      size_(slots_at_ + sizes.slots * kSlotSize),
      rank_(rank),
      device_(device),
      tensor_(at::zeros({size_}, at::TensorOptions(at::kFloat).pinned_memory(!device.is_cpu()))),
      entries_(tensor_.data_ptr<float>()) {}

void ControlBlock::clear() {
  std::fill_n(entries_, size_, 0.0F);
  unread_losses_.clear();
}

void ControlBlock::record(std::int64_t slot, std::int64_t samples, double weight, double loss) {
  float* const entry = entries_ + slots_at_ + slot * kSlotSize;
  entry[kSamples] = static_cast<float>(samples);
  entry[kWeight] = static_cast<float>(weight);
  entry[kLoss] = static_cast<float>(loss);
  entry[kRank] = static_cast<float>(rank_);
}

void ControlBlock::record_unread_loss(std::int64_t slot, const at::Tensor& loss) {
  // With no dimension, a loss on the CPU can be added to a message on a GPU.
  unread_losses_.emplace_back(slots_at_ + slot * kSlotSize + kLoss, loss.detach().squeeze());
}

void ControlBlock::write_to(const at::Tensor& message) const {
  message.copy_(tensor_, /*non_blocking=*/true);
  for (const auto& [entry, loss] : unread_losses_) message.narrow(0, entry, 1).add_(loss);
}

at::Tensor ControlBlock::message() const {
  at::Tensor message = at::empty({size_}, at::TensorOptions(at::kFloat).device(device_));
  write_to(message);
  return message;
}

void ControlBlock::read_from(const at::Tensor& message, Group& group) {
  group.download(kGradientExchange, message.to(at::kFloat), tensor_);
}

ControlBlock::Totals ControlBlock::totals() const {
  Totals totals;
  for (const float* entry = entries_ + slots_at_; entry < entries_ + size_; entry += kSlotSize) {
    totals.samples += static_cast<std::int64_t>(entry[kSamples]);
    if (entry[kWeight] > 0) totals.samples_used += static_cast<std::int64_t>(entry[kSamples]);
    totals.weight += entry[kWeight];
    totals.weighted_loss += static_cast<double>(entry[kWeight]) * entry[kLoss];
    if (!std::isfinite(entry[kLoss]) && !totals.rank_of_bad_loss) {
      totals.rank_of_bad_loss = static_cast<int>(entry[kRank]);
    }
  }
  return totals;
}

}  // namespace lockstep
