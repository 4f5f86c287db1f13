#include "train/sync/weight_agreement.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "base/text.h"
#include "engine/comm/group.h"
#include "train/step/parameter_shards.h"

namespace lockstep {
namespace {

constexpr const char* kComparison = "comparing the ranks' weights";
constexpr std::size_t kChecksumDigits = 16;

/// Several times quicker than SHA-256, and it need only tell accidents apart.
std::string checksum(const at::Tensor& tensor) {
  at::Tensor bytes = tensor.detach().cpu();
  if (!bytes.is_non_overlapping_and_dense()) bytes = bytes.contiguous();
  const std::string_view view(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
  return fmt::format("{:0{}x}", std::hash<std::string_view>{}(view), kChecksumDigits);
}

/// Throws Error unless checksum number `index` is the same in all ranks' lists. The ranks outside
/// the largest group that agrees are blamed.
void require_same_checksum(const std::vector<std::string>& by_rank, std::size_t index,
                           const std::string& name) {
  std::vector<std::string_view> sums;
  std::map<std::string_view, int> votes;
  for (const std::string_view list : by_rank) {
    ++votes[sums.emplace_back(list.substr(index * kChecksumDigits, kChecksumDigits))];
  }
  if (votes.size() == 1) return;
  const auto usual = std::ranges::max(sums, {}, [&](std::string_view sum) { return votes[sum]; });
  std::vector<int> agreeing;
  std::vector<int> differing;
  for (int rank = 0; rank < std::ssize(sums); ++rank) {
    (sums[rank] == usual ? agreeing : differing).push_back(rank);
  }
  throw Error(fmt::format("the ranks' weights have drifted apart: {} on {} differs from {}; no "
                          "such weights have been saved",
                          name, describe_ranks(differing), describe_ranks(agreeing)),
              "change weights alike on all ranks, never from a rank's own samples as Embedding's "
              "max_norm does (renormalise all rows in on_train_batch_end); if the program does "
              "not change them, check that rank's hardware");
}

}  // namespace

WeightAgreement::WeightAgreement(NamedTensors parameters, Group& group,
                                 const ParameterShards* shards)
    : parameters_(std::move(parameters)), group_(group), shards_(shards) {
  std::erase_if(parameters_, [&](const auto& entry) {
    return group.size() == 1 || entry.second.layout() != at::kStrided || entry.second.numel() == 0;
  });
  watch();
}

void WeightAgreement::check() const { compare(whole(parameters_)); }

void WeightAgreement::watch() {
  versions_.clear();
  for (const auto& entry : parameters_) versions_.push_back(entry.second._version());
}

bool WeightAgreement::has_rewritten() const {
  const NamedTensors changed = rewritten();
  const NamedTensors kept = whole(changed);
  for (const auto& entry : changed) {
    if (kept.contains(entry.first)) continue;
    throw Error(entry.first + " was changed in a step, but --strategy fsdp holds only a passing " +
                    "copy of it there, so the change would be lost",
                "change it in on_train_batch_end, inside Trainer::with_whole_parameters");
  }
  return !changed.empty();
}

void WeightAgreement::check_rewritten(bool ran) const {
  // A mark for each rank that ran, then one for each parameter that any has changed.
  std::vector<double> marks(group_.size());
  marks[group_.rank()] = ran ? 1 : 0;
  const NamedTensors mine = rewritten();
  for (const auto& entry : parameters_) marks.push_back(mine.contains(entry.first) ? 1 : 0);
  group_.all_reduce(kComparison, at::from_blob(marks.data(), {std::ssize(marks)}, at::kDouble));

  const auto ranks_end = marks.begin() + group_.size();
  NamedTensors changed;
  auto mark = ranks_end;
  for (const auto& entry : parameters_) {
    if (*mark++ > 0) changed.insert(entry);
  }
  const auto source = std::find(marks.begin(), ranks_end, 1);
  if (source != ranks_end && std::find(marks.begin(), ranks_end, 0) != ranks_end) {
    const c10::NoGradGuard no_grad;
    for (const auto& [name, tensor] : changed) {
      const at::Tensor values = tensor.detach().clone(at::MemoryFormat::Contiguous);
      group_.broadcast(kComparison, values, static_cast<int>(source - marks.begin()));
      if (!ran) tensor.copy_(values);
    }
  }
  compare(changed);
}

NamedTensors WeightAgreement::whole(NamedTensors tensors) const {
  if (shards_ != nullptr) shards_->leave_out(tensors);
  return tensors;
}

NamedTensors WeightAgreement::rewritten() const {
  NamedTensors changed;
  auto version = versions_.begin();
  for (const auto& entry : parameters_) {
    if (entry.second._version() != *version++) changed.insert(entry);
  }
  return changed;
}

void WeightAgreement::compare(const NamedTensors& tensors) const {
  if (group_.size() == 1) return;
  JobLink& link = group_.link();
  std::string mine;
  for (const auto& entry : tensors) {
    mine += checksum(entry.second);
    link.note_progress();
  }
  const std::vector<std::string> by_rank = link.gather(kComparison, mine);
  if (std::ranges::count(by_rank, mine) < std::ssize(by_rank)) {
    std::size_t index = 0;
    for (const auto& entry : tensors) require_same_checksum(by_rank, index++, entry.first);
  }
  link.barrier(kComparison);  // Only rank 0 has the verdict.
}

}  // namespace lockstep
