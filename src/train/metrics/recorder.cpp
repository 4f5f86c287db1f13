#include "train/metrics/recorder.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <cmath>
#include <span>

#include "base/text.h"
#include "engine/comm/group.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostPending = 4096;
constexpr std::int64_t kMostKeptWhole = 1024;

std::string suffix_of(int dataloader_idx) {
  return fmt::format("/dataloader_idx_{}", dataloader_idx);
}

Observation observe(std::span<const double> values, double weight) {
  Observation all{0, weight, values[0], values[0]};
  for (const double value : values) {
    all.sum += value;
    if (value < all.lowest || std::isnan(value)) all.lowest = value;
    if (value > all.highest || std::isnan(value)) all.highest = value;
  }
  return all;
}

/// Adds logged tensors to their tables, with one copy from their device.
template <typename Pending>
void enter_all(const std::vector<Pending>& all) {
  std::vector<at::Tensor> parts;
  for (const Pending& one : all) parts.push_back(one.numbers);
  const at::Tensor on_host = at::cat(parts).cpu();
  const auto* next = on_host.const_data_ptr<double>();
  for (const Pending& one : all) {
    const std::span<const double> numbers(next, one.numbers.numel());
    next += numbers.size();
    Observation observation = one.is_summary
                                  ? Observation{numbers[0], one.weight, numbers[1], numbers[2]}
                                  : observe(numbers, one.weight);
    if (one.reduce == Reduce::kMean) observation.sum *= one.weight / one.count;
    for (const auto& [table, key, step] : one.destinations) {
      table->add(key, observation, one.reduce, step);
    }
  }
}

}  // namespace

void Recorder::set_batch(const std::vector<std::int64_t>* indices, int source,
                         bool one_of_several) {
  batch_ = indices;
  source_ = source;
  suffix_ = one_of_several ? suffix_of(source) : "";
}

double Recorder::weight_of_one(const LogOptions& options) const {
  return options.weight.value_or(batch_ == nullptr ? hook_weight_
                                                   : static_cast<double>(batch_->size()));
}

void Recorder::log(const std::string& name, double value, const LogOptions& options) {
  const double weight = weight_of_one(options);
  const Observation one{options.reduce == Reduce::kMean ? value * weight : value, weight, value,
                        value};
  for (const auto& [table, key, step] : destinations(name, weight, options)) {
    table->add(key, one, options.reduce, step);
  }
}

void Recorder::log(const std::string& name, const at::Tensor& values, const LogOptions& options) {
  if (values.dim() == 0 && values.is_cpu()) return log(name, values.item<double>(), options);
  if (values.numel() == 0) return;
  // On a GPU, a copy takes one launch and a summary five.
  const bool is_summary = values.is_cpu() || values.numel() > kMostKeptWhole;
  const at::Tensor reals =
      values.detach().to(at::kDouble, /*non_blocking=*/false, /*copy=*/!is_summary);
  const auto count = static_cast<double>(reals.numel());
  const double weight = values.dim() == 0 ? weight_of_one(options) : options.weight.value_or(count);
  Pending one{is_summary ? at::stack({reals.sum(), reals.min(), reals.max()}) : reals.flatten(),
              is_summary,
              count,
              weight,
              options.reduce,
              destinations(name, weight, options)};
  if (values.is_cpu()) return enter_all(std::vector{one});
  pending_.push_back(std::move(one));
  if (pending_.size() >= kMostPending) read_pending();
}

void Recorder::forget_evaluation() {
  std::erase_if(pending_, [&](const Pending& one) {
    return std::ranges::count(one.destinations, &evaluation.metrics, &Destination::table) > 0;
  });
  evaluation = {};
}

void Recorder::read_pending() {
  if (!pending_.empty()) enter_all(std::exchange(pending_, {}));
}

std::vector<Recorder::Destination> Recorder::destinations(const std::string& name, double weight,
                                                          const LogOptions& options) {
  if (scope_ == Scope::kClosed) {
    throw Error(fmt::format("log(\"{}\") was called outside an epoch", name),
                "log from a step, or from a batch or epoch hook");
  }
  if (name.empty() || weight < 0 || !std::isfinite(weight)) {
    throw Error(fmt::format("log(\"{}\") has the weight {}", name, weight),
                "give a name, and a finite weight of 0 or more");
  }
  if (weight == 0) return {};  // A mean over nothing is NaN, and must add nothing.
  const bool in_step = scope_ == Scope::kTrainingStep;
  const bool on_step = options.on_step.value_or(in_step);
  const bool on_epoch = options.on_epoch.value_or(!in_step);
  const bool both = on_step && on_epoch;
  if (scope_ == Scope::kEvaluation) {
    return {{&evaluation.metrics, (both ? name + "_epoch" : name) + suffix_}};
  }
  std::vector<Destination> all;
  if (on_step) all.push_back({&steps, both ? name + "_step" : name, step_});
  if (on_epoch) all.push_back({&epoch.metrics, both ? name + "_epoch" : name});
  return all;
}

void Recorder::collect(const std::string& name, const at::Tensor& values) {
  if (batch_ == nullptr) {
    throw Error(fmt::format("collect(\"{}\") was called outside a step", name),
                "collect in training_step, validation_step or test_step");
  }
  (scope_ == Scope::kEvaluation ? evaluation : epoch)
      .rows.add(source_ == 0 ? name : name + suffix_, values, *batch_);
}

void Recorder::show_collected(const PassRecord& pass, Group& group) {
  shown_ = with_prefix(pass.rows.gather(group), "values/");
}

at::Tensor Recorder::collected(const std::string& name, int dataloader_idx) const {
  const std::string key = dataloader_idx == 0 ? name : name + suffix_of(dataloader_idx);
  if (const auto found = shown_.find(key); found != shown_.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& entry : shown_) names.push_back(entry.first);
  throw Error(fmt::format("nothing was collected as '{}'", key),
              names.empty() ? "collect in a step, and read it in the hook at that epoch's end"
                            : "use one of " + join(names, ", "));
}

MetricTable merge_over_ranks(const MetricTable& mine, Group& group) {
  if (group.size() == 1) return mine;
  constexpr const char* kName = "merging metrics";
  MetricTable merged;
  for (const std::string& bytes : group.link().gather(kName, mine.encode())) {
    merged.merge(MetricTable::decode(bytes));
  }
  return MetricTable::decode(group.link().broadcast(kName, merged.encode()));
}

}  // namespace lockstep
