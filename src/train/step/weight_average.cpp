#include "train/step/weight_average.h"

#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <map>
#include <set>

#include "engine/comm/group.h"
#include "engine/optim/copy_to_host.h"
#include "train/resume/model_state.h"

namespace lockstep {
namespace {

constexpr const char* kAveraging = "sharing the averaged weights";

}  // namespace

std::string describe_averaging(const std::optional<WeightAveragingOptions>& options) {
  if (!options) return "none";
  const double decay = options->decay.value_or(0);
  std::string text = fmt::format(
      "(decay={} interval={} start={})", options->decay ? fmt::format("{}", decay) : "none",
      options->interval == Interval::kStep ? "step" : "epoch", options->start);
  if (decay >= 0 && decay < 1 && options->start >= 0) return text;
  throw UsageError("WeightAveraging has a setting out of range: " + text,
                   "give a decay from 0 to below 1, such as 0.999, and a start of 0 or more");
}

WeightAverage::WeightAverage(const WeightAveragingOptions& options,
                             const std::vector<FlatParameters*>& layouts, const Model& model,
                             Group& group)
    : options_(options), layouts_(layouts), model_(model), group_(group) {
  for (const FlatParameters* const flat : layouts) {
    for (const Bucket& bucket : flat->buckets())
      parts_.push_back({bucket.owned_values, flat, &bucket});
  }
  std::set<const void*> seen;
  for (const auto& [name, buffer] : model.named_buffers()) {
    const bool is_statistic = name.ends_with("running_mean") || name.ends_with("running_var");
    if (is_statistic && buffer.defined() && seen.insert(buffer.unsafeGetTensorImpl()).second)
      parts_.push_back({.own = buffer, .name = name});
  }
}

void WeightAverage::add_if_due(const Position& position) {
  const bool is_due = options_.interval == Interval::kStep
                          ? position.step > options_.start
                          : position.epoch_end_due && position.epoch >= options_.start;
  if (!is_due) return;
  const c10::NoGradGuard no_grad;
  for (FlatParameters* const flat : layouts_) flat->reclaim(/*blocks_are_whole=*/false);
  ++count_;
  const double weight = options_.decay ? 1 - *options_.decay : 1 / static_cast<double>(count_);
  for (Part& part : parts_) {
    // lerp rounds its vector body and its tail differently, and those move with the sharding.
    part.average =
        count_ == 1 ? part.own.clone() : part.average.add_(part.own.sub(part.average).mul_(weight));
  }
}

void WeightAverage::swap() {
  if (count_ == 0) return;
  const c10::NoGradGuard no_grad;
  for (FlatParameters* const flat : layouts_) flat->reclaim(/*blocks_are_whole=*/false);
  is_swapped_ = !is_swapped_;
  for (Part& part : parts_) {
    const at::Tensor other = std::exchange(part.average, part.own.clone());
    part.own.copy_(other);
    if (part.bucket != nullptr && part.flat->layout().owners > 1 && part.bucket->block == kNoBlock)
      group_.all_gather(kAveraging, part.bucket->values, part.own);
  }
}

NamedTensors WeightAverage::gather(bool want) const {
  if (count_ == 0) return {};
  const c10::NoGradGuard no_grad;
  const bool is_sharded = layouts_.front()->layout().owners > 1;
  std::map<const void*, at::Tensor> found;
  const auto keep = [&](const at::Tensor& handle, const at::Tensor& values) {
    if (want) found[handle.unsafeGetTensorImpl()] = is_sharded ? copy_to_host(values) : values;
  };
  for (const Part& part : parts_) {
    if (part.bucket == nullptr) {
      keep(part.own, part.average);
      continue;
    }
    const at::Tensor whole =
        is_sharded ? part.average.new_empty(part.bucket->values.sizes()) : part.average;
    if (is_sharded) group_.all_gather(kAveraging, whole, part.average);
    for (std::int64_t i = part.bucket->parameters.begin; i < part.bucket->parameters.end; ++i) {
      const FlatParameter& parameter = part.flat->parameters()[i];
      for (const at::Tensor& handle : parameter.handles) keep(handle, parameter.view_in(whole));
    }
  }
  NamedTensors named;
  for (const auto& [name, tensor] : state_of(model_)) {
    const auto one = found.find(tensor.unsafeGetTensorImpl());
    if (one != found.end()) named[name] = one->second;
  }
  return named;
}

void WeightAverage::assign(const NamedTensors& whole, std::int64_t count) {
  count_ = count;
  if (count == 0) return;
  const c10::NoGradGuard no_grad;
  for (Part& part : parts_) {
    if (part.bucket == nullptr) {
      part.average = part.own.clone();
      assign_state({{part.name, part.average}}, whole);
      continue;
    }
    const at::Tensor all = part.bucket->values.clone();
    for (std::int64_t i = part.bucket->parameters.begin; i < part.bucket->parameters.end; ++i) {
      const FlatParameter& parameter = part.flat->parameters()[i];
      assign_state({{parameter.name, parameter.view_in(all)}}, whole);
    }
    part.average = all.slice(0, part.bucket->owned.begin, part.bucket->owned.end).clone();
  }
}

}  // namespace lockstep
