#include "train/sync/buffer_sync.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <lockstep/error.h>

#include <cstring>
#include <map>

#include "engine/comm/group.h"
#include "engine/optim/tree_sum.h"

namespace lockstep {
namespace {

constexpr const char* kBufferExchange = "the exchange of buffers";

bool differs(const at::Tensor& buffer, const at::Tensor& copy) {
  const at::Tensor now = buffer.contiguous();
  if (now.nbytes() != copy.nbytes()) {
    throw Error(c10::str("a buffer changed shape from ", copy.sizes(), " to ", now.sizes()),
                "register buffers at their final size");
  }
  if (!now.is_cpu()) return now.nbytes() > 0;
  return now.nbytes() > 0 && std::memcmp(now.data_ptr(), copy.data_ptr(), now.nbytes()) != 0;
}

/// On a GPU, one kernel for each type, where a model may have hundreds of buffers.
class Copies {
 public:
  void add(const at::Tensor& to, const at::Tensor& from) {
    auto& [targets, sources] = by_type_[to.scalar_type()];
    targets.push_back(to);
    sources.push_back(from);
  }
  void make() const {
    for (const auto& [type, lists] : by_type_) at::_foreach_copy_(lists.first, lists.second);
  }

 private:
  std::map<at::ScalarType, std::pair<std::vector<at::Tensor>, std::vector<at::Tensor>>> by_type_;
};

void refresh(const std::vector<at::Tensor>& copies, const std::vector<at::Tensor>& buffers) {
  const c10::NoGradGuard no_grad;
  Copies stale;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (differs(buffers[i], copies[i])) stale.add(copies[i], buffers[i]);
  }
  stale.make();
}

}  // namespace

BufferSync::BufferSync(std::vector<at::Tensor> buffers, Group& group, Mode mode)
    : buffers_(std::move(buffers)),
      group_(group),
      deterministic_(mode.deterministic),
      may_undo_(mode.may_undo),
      counts_skipped_(mode.counts_skipped) {
  const bool one_copy_serves = deterministic_ || (group.size() == 1 && !may_undo_);
  for (const at::Tensor& buffer : buffers_) {
    agreed_.push_back(buffer.detach().clone(at::MemoryFormat::Contiguous));
    before_.push_back(one_copy_serves ? agreed_.back() : agreed_.back().clone());
  }
}

bool BufferSync::can_follow(const std::vector<at::Tensor>& buffers) const {
  return std::ranges::equal(buffers, agreed_, [](const at::Tensor& one, const at::Tensor& other) {
    return one.sizes() == other.sizes() && one.dtype() == other.dtype();
  });
}

void BufferSync::before_micro_batch() { refresh(before_, buffers_); }

void BufferSync::after_micro_batch(std::int64_t slot, std::int64_t samples, ControlBlock& control) {
  if (!deterministic_ && samples > 0) return;
  const c10::NoGradGuard no_grad;
  Outcome& outcome = outcomes_.emplace_back(Outcome{slot, samples});
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (!differs(buffers_[i], before_[i])) continue;
    if (samples > 0) {
      control.mark_changed(i);
      outcome.changed[i] = buffers_[i].clone();
    }
    buffers_[i].copy_(before_[i]);
  }
}

void BufferSync::after_filler() {
  const c10::NoGradGuard no_grad;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (differs(buffers_[i], before_[i])) buffers_[i].copy_(before_[i]);
  }
}

void BufferSync::mark_changes(ControlBlock& control) {
  if (deterministic_) {
    if (outcomes_.empty()) refresh(agreed_, buffers_);  // Hooks change them on idle ranks too.
    return;
  }
  for (std::size_t i = 0; i < buffers_.size() && (group_.size() > 1 || may_undo_); ++i) {
    if (differs(buffers_[i], agreed_[i])) control.mark_changed(i);
  }
}

void BufferSync::finish(const ControlBlock& control, std::int64_t slots) {
  std::vector<std::size_t> changed;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (control.changed(i)) changed.push_back(i);
  }
  if (changed.empty()) return;
  const c10::NoGradGuard no_grad;
  const ControlBlock::Totals totals = control.totals();
  if (!may_undo_ || !totals.rank_of_bad_loss) {
    deterministic_ ? average(changed, slots, counts_skipped_ ? totals.samples : totals.samples_used)
                   : take_rank_0s(changed);
  }
  Copies agreed;
  for (const std::size_t i : changed) agreed.add(buffers_[i], agreed_[i]);
  agreed.make();
}

void BufferSync::take_rank_0s(const std::vector<std::size_t>& changed) {
  Copies own;
  std::vector<at::Tensor> bytes;
  std::vector<std::int64_t> sizes;
  for (const std::size_t i : changed) {
    own.add(agreed_[i], buffers_[i]);
    sizes.push_back(bytes.emplace_back(agreed_[i].view(-1).view(at::kByte)).numel());
  }
  own.make();
  const at::Tensor message = at::cat(bytes);
  group_.broadcast(kBufferExchange, message, 0);
  at::_foreach_copy_(bytes, message.split_with_sizes(sizes));
}

void BufferSync::average(const std::vector<std::size_t>& changed, std::int64_t slots,
                         std::int64_t samples) {
  // For each buffer, its weighted values and then a count of the changes to each element. An
  // element that nothing changed must keep its bits, which a mean need not.
  std::vector<std::int64_t> sizes;
  std::int64_t total = 0;
  for (const std::size_t i : changed) {
    sizes.insert(sizes.end(), 2, agreed_[i].numel());
    total += 2 * agreed_[i].numel();
  }
  const at::Tensor workspace = at::empty({total}, agreed_[0].options().dtype(at::kDouble));
  const std::vector<at::Tensor> parts = workspace.split_with_sizes(sizes);

  TreeSum sum(workspace, group_);
  sum.begin(slots);
  for (const Outcome& outcome : outcomes_) {
    for (std::size_t k = 0; k < changed.size(); ++k) {
      const at::Tensor& before = agreed_[changed[k]];
      const auto found = outcome.changed.find(changed[k]);
      const at::Tensor& after = found == outcome.changed.end() ? before : found->second;
      const double share = static_cast<double>(outcome.samples) / static_cast<double>(samples);
      parts[2 * k]
          .copy_(after.flatten())
          .mul_(before.is_floating_point() ? share : outcome.slot == 0);
      parts[2 * k + 1].copy_(after.ne(before).flatten());
    }
    sum.add_leaf(outcome.slot);
  }
  sum.finish(kBufferExchange);
  for (std::size_t k = 0; k < changed.size(); ++k) {
    const at::Tensor value = agreed_[changed[k]].view(-1);
    value.copy_(at::where(parts[2 * k + 1].gt(0), parts[2 * k].to(value.scalar_type()), value));
  }
}

}  // namespace lockstep
