#include "train/sync/buffer_sync.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <lockstep/error.h>

#include <cstring>
#include <map>
#include <numeric>

#include "engine/comm/group.h"
#include "engine/optim/tree_sum.h"

namespace lockstep {
namespace {

constexpr const char* kBufferExchange = "the exchange of buffers";

bool differs(const at::Tensor& buffer, const at::Tensor& copy) {
  if (buffer.nbytes() != copy.nbytes()) {
    throw Error(c10::str("a buffer changed shape from ", copy.sizes(), " to ", buffer.sizes()),
                "register buffers at their final size");
  }
  if (!buffer.is_cpu() || buffer.nbytes() == 0) return buffer.nbytes() > 0;
  return std::memcmp(buffer.contiguous().data_ptr(), copy.data_ptr(), copy.nbytes()) != 0;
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
  Copies kept;
  Copies undone;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (!differs(buffers_[i], before_[i])) continue;
    if (samples > 0) {
      control.mark_changed(i);
      kept.add(outcome.changed[i] = at::empty_like(before_[i]), buffers_[i]);
    }
    undone.add(buffers_[i], before_[i]);
  }
  kept.make();
  undone.make();
}

void BufferSync::after_filler() {
  const c10::NoGradGuard no_grad;
  Copies undone;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (differs(buffers_[i], before_[i])) undone.add(buffers_[i], before_[i]);
  }
  undone.make();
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
  // Buffers of one type are averaged as one flat tensor, so that their number costs no launches.
  struct Kind {
    std::vector<std::size_t> members;
    std::vector<at::Tensor> agreed;
    std::vector<std::int64_t> sizes;
    at::Tensor before;
  };
  std::map<at::ScalarType, Kind> kinds;
  for (const std::size_t i : changed) {
    Kind& kind = kinds[agreed_[i].scalar_type()];
    kind.members.push_back(i);
    kind.sizes.push_back(kind.agreed.emplace_back(agreed_[i].view(-1)).numel());
  }
  // For each kind, its weighted values and then a count of the changes to each element. An element
  // that nothing changed must keep its bits, which a mean need not.
  std::vector<std::int64_t> sizes;
  for (auto& [type, kind] : kinds) {
    kind.before = at::cat(kind.agreed);
    sizes.insert(sizes.end(), 2, kind.before.numel());
  }
  const at::Tensor workspace =
      at::empty({std::reduce(sizes.begin(), sizes.end())}, agreed_[0].options().dtype(at::kDouble));
  const std::vector<at::Tensor> parts = workspace.split_with_sizes(sizes);

  TreeSum sum(workspace, group_);
  sum.begin(slots);
  for (const Outcome& outcome : outcomes_) {
    const double share = static_cast<double>(outcome.samples) / static_cast<double>(samples);
    auto part = parts.begin();
    for (const auto& [type, kind] : kinds) {
      std::vector<at::Tensor> pieces;
      for (const std::size_t i : kind.members) {
        const auto found = outcome.changed.find(i);
        pieces.push_back((found == outcome.changed.end() ? agreed_[i] : found->second).view(-1));
      }
      const at::Tensor after = at::cat(pieces);
      (part++)->copy_(after).mul_(after.is_floating_point() ? share : outcome.slot == 0);
      (part++)->copy_(after.ne(kind.before));
    }
    sum.add_leaf(outcome.slot);
  }
  sum.finish(kBufferExchange);
  auto part = parts.begin();
  for (const auto& [type, kind] : kinds) {
    const at::Tensor mean = at::where(part[1].gt(0), part[0].to(type), kind.before);
    at::_foreach_copy_(kind.agreed, mean.split_with_sizes(kind.sizes));
    part += 2;
  }
}

}  // namespace lockstep
