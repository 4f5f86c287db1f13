#include "engine/optim/flat_parameters.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cstring>

#include "engine/optim/gradient_math.h"
#include "engine/torch_compat/autograd.h"
#include "engine/torch_compat/storage.h"

namespace lockstep {
namespace {

// The first bucket is small so that the network has work early in the backward pass.
constexpr std::size_t kFirstBucketBytes = std::size_t{1} << 20U;
constexpr std::size_t kBucketBytes = std::size_t{25} << 20U;

void check_type(const std::string& name, const at::Tensor& tensor) {
  if (suits_buckets(tensor)) return;
  throw UsageError(c10::str("parameter ", name, " is ", tensor.toString()),
                   "keep parameters in float32 or float64; --precision sets the arithmetic");
}

/// On one thread, copy_ takes longer to begin than a small gradient takes to copy.
void copy_into_dense(const at::Tensor& to, const at::Tensor& from) {
  if (to.is_cpu() && from.key_set() == to.key_set() && from.dtype() == to.dtype() &&
      from.sizes() == to.sizes() && from.strides() == to.strides() && at::get_num_threads() == 1) {
    std::memmove(to.data_ptr(), from.const_data_ptr(), to.nbytes());
  } else {
    to.copy_(from);
  }
}

/// One entry for each distinct piece of memory, in the order given.
std::vector<FlatParameter> merge_tied(const NamedParameters& named) {
  std::vector<FlatParameter> parameters;
  std::map<const char*, std::size_t> by_end;
  for (const auto& [name, tensor] : named) {
    check_type(name, tensor);
    if (tensor.numel() == 0) continue;
    if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.detach().contiguous());
    const auto* const begin = static_cast<const char*>(tensor.data_ptr());
    const auto next = by_end.upper_bound(begin);
    FlatParameter* const other = next == by_end.end() ? nullptr : &parameters[next->second];
    if (other == nullptr || other->handles[0].data_ptr() >= begin + tensor.nbytes()) {
      by_end[begin + tensor.nbytes()] = parameters.size();
      parameters.push_back({.name = name, .handles = {tensor}});
    } else if (!tensor.is_set_to(other->handles[0])) {
      throw UsageError(
          fmt::format("parameters {} and {} share memory in different layouts", other->name, name),
          "register one of them, and compute the other from it in forward");
    } else if (std::ranges::none_of(other->handles,
                                    [&](const at::Tensor& one) { return one.is_same(tensor); })) {
      other->handles.push_back(tensor);
    }
  }
  return parameters;
}

}  // namespace

at::Tensor FlatParameter::view_in(const at::Tensor& flat) const {
  return flat.as_strided(values.sizes(), values.strides(), range.begin);
}

FlatParameters::FlatParameters(const NamedParameters& trainable, Layout layout)
    : layout_(std::move(layout)), parameters_(merge_tied(trainable)), used_(parameters_.size()) {
  const c10::NoGradGuard no_grad;
  std::ranges::reverse(parameters_);
  const auto alike = [&](const FlatParameter& one, const FlatParameter& other) {
    return one.handles[0].dtype() == other.handles[0].dtype() && block_of(one) == block_of(other);
  };
  const auto count = std::ssize(parameters_);
  std::size_t bytes = 0;
  for (std::int64_t first = 0, i = 0; i < count; ++i) {
    bytes += parameters_[i].handles[0].nbytes();
    const bool full = bytes >= (buckets_.empty() ? kFirstBucketBytes : kBucketBytes);
    if (!full && i + 1 < count && alike(parameters_[i], parameters_[i + 1])) continue;
    add_bucket({first, i + 1});
    first = i + 1;
    bytes = 0;
  }
  awaited_.resize(buckets_.size());
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    for (const at::Tensor& handle : parameters_[i].handles) {
      hooks_.push_back(
          torch_compat::hook_after_accumulation(handle, [this, i] { after_accumulation(i); }));
    }
  }
}

FlatParameters::~FlatParameters() { release_gradients(); }

// Weights that are tied across blocks are in none.
int FlatParameters::block_of(const FlatParameter& parameter) const {
  const auto of_handle = [&](const at::Tensor& handle) {
    const auto found = layout_.block_of.find(handle.unsafeGetTensorImpl());
    return found == layout_.block_of.end() ? kNoBlock : found->second;
  };
  const int block = of_handle(parameter.handles[0]);
  const auto in_it = std::ranges::count(parameter.handles, block, of_handle);
  return in_it == std::ssize(parameter.handles) ? block : kNoBlock;
}

void FlatParameters::add_bucket(Range parameters) {
  std::int64_t size = 0;
  for (std::int64_t i = parameters.begin; i < parameters.end; ++i) {
    const std::int64_t padded =
        divide_up(parameters_[i].handles[0].numel(), kAlignment) * kAlignment;
    parameters_[i].bucket = buckets_.size();
    parameters_[i].range = {size, size + padded};
    size += padded;
  }
  const std::int64_t share = divide_up(size, kAlignment * layout_.owners) * kAlignment;
  const auto options = parameters_[parameters.begin].handles[0].options();
  Bucket& bucket =
      buckets_.emplace_back(Bucket{.values = at::empty({share * layout_.owners}, options),
                                   .gradients = at::empty({share * layout_.owners}, options),
                                   .parameters = parameters,
                                   .owned = {share * layout_.owner, share * (layout_.owner + 1)},
                                   .block = block_of(parameters_[parameters.begin])});
  if (!layout_.leaves_values) bucket.values.zero_();
  for (std::int64_t i = parameters.begin; i < parameters.end; ++i) {
    FlatParameter& parameter = parameters_[i];
    const at::Tensor& first = parameter.handles[0];
    parameter.values =
        bucket.values.as_strided(first.sizes(), first.strides(), parameter.range.begin);
    parameter.gradient = parameter.view_in(bucket.gradients);
    if (layout_.leaves_values) continue;
    parameter.values.copy_(first);
    for (const at::Tensor& handle : parameter.handles) handle.set_data(parameter.values);
  }
  bucket.message = bucket.gradients;
  bucket.owned_values = bucket.values.narrow(0, bucket.owned.begin, share);
  if (layout_.leaves_values) torch_compat::free_memory(bucket.values);
  if (bucket.block != kNoBlock)
    torch_compat::free_memory(bucket.owned_values = at::empty({share}, options));
  if (layout_.shards_gradients) {
    torch_compat::free_memory(bucket.gradients);
    torch_compat::free_memory(bucket.owned_gradients = at::empty({share}, options));
  } else {
    bucket.owned_gradients = bucket.gradients.zero_().narrow(0, bucket.owned.begin, share);
  }
}

void FlatParameters::reserve_control(std::int64_t size) {
  Bucket& bucket = buckets_.back();
  bucket.message = at::zeros({bucket.values.numel() + size}, bucket.values.options());
  bucket.gradients = bucket.message.narrow(0, 0, bucket.values.numel());
  bucket.owned_gradients = bucket.gradients.narrow(0, bucket.owned.begin, bucket.owned.size());
  for (std::int64_t i = bucket.parameters.begin; i < bucket.parameters.end; ++i) {
    parameters_[i].gradient = parameters_[i].view_in(bucket.gradients);
  }
}

void FlatParameters::await_gradients() {
  std::ranges::fill(awaited_, 0);
  for (const FlatParameter& one : parameters_) {
    for (const at::Tensor& handle : one.handles) awaited_[one.bucket] += handle.requires_grad();
  }
}

void FlatParameters::after_accumulation(std::size_t index) {
  const std::size_t bucket = parameters_[index].bucket;
  can_wait_for_bucket(index) ? make_room(buckets_[bucket]) : adopt_gradient(index);
  if (!has_gradient(index)) return;  // The graph gave it none.
  const bool completes_bucket = --awaited_[bucket] == 0;
  if (completes_bucket) adopt_together(buckets_[bucket]);
  for (const Listener& listener : listeners_) listener(index, completes_bucket);
}

// On a GPU each copy costs a launch. On a CPU, one made at once finds the gradient in the cache.
bool FlatParameters::can_wait_for_bucket(std::size_t index) const {
  const FlatParameter& parameter = parameters_[index];
  if (parameter.gradient.is_cpu() || parameter.handles.size() > 1) return false;
  const at::Tensor& fresh = parameter.handles[0].grad();
  return fresh.defined() && !fresh.is_sparse() && !fresh.is_same(parameter.gradient);
}

void FlatParameters::make_room(const Bucket& bucket) {
  if (torch_compat::ensure_memory(bucket.gradients)) bucket.gradients.zero_();
}

void FlatParameters::adopt_together(const Bucket& bucket) {
  std::vector<at::Tensor> places;
  std::vector<at::Tensor> fresh;
  for (std::int64_t i = bucket.parameters.begin; i < bucket.parameters.end; ++i) {
    if (!can_wait_for_bucket(i)) continue;
    const at::Tensor& place = places.emplace_back(parameters_[i].gradient);
    fresh.push_back(std::exchange(parameters_[i].handles[0].mutable_grad(), place));
  }
  if (places.empty()) return;
  const c10::NoGradGuard no_grad;
  make_room(bucket);
  at::_foreach_copy_(places, fresh);
}

void FlatParameters::release_gradients() {
  for (const Bucket& bucket : buckets_) release_gradients(bucket);
}

void FlatParameters::release_gradients(const Bucket& bucket) {
  for (std::int64_t i = bucket.parameters.begin; i < bucket.parameters.end; ++i) {
    for (const at::Tensor& handle : parameters_[i].handles) handle.mutable_grad().reset();
  }
}

// Leaves the sum of the handles' gradients in the bucket. All handles then point at it, so further
// backward passes add to it in place.
void FlatParameters::adopt_gradient(std::size_t index) {
  const FlatParameter& parameter = parameters_[index];
  const c10::NoGradGuard no_grad;
  make_room(buckets_[parameter.bucket]);
  bool filled = parameter.handles[0].grad().is_same(parameter.gradient);
  for (const at::Tensor& handle : parameter.handles) {
    const at::Tensor& fresh = handle.grad();
    if (!fresh.defined() || fresh.is_same(parameter.gradient)) continue;
    if (!filled && fresh.is_sparse()) parameter.gradient.zero_();
    if (filled || fresh.is_sparse()) {
      parameter.gradient.add_(fresh);
    } else {
      copy_into_dense(parameter.gradient, fresh);
    }
    filled = true;
  }
  if (!filled) return;
  for (const at::Tensor& handle : parameter.handles) handle.mutable_grad() = parameter.gradient;
}

bool FlatParameters::seal(std::size_t index) {
  const Bucket& bucket = buckets_[index];
  adopt_together(bucket);
  std::vector<at::Tensor> unused;
  for (std::int64_t i = bucket.parameters.begin; i < bucket.parameters.end; ++i) {
    adopt_gradient(i);  // A hook may have replaced it.
    if (!has_gradient(i)) unused.push_back(parameters_[i].gradient);
  }
  if (!unused.empty()) at::_foreach_zero_(unused);
  if (!bucket.gradients.is_cpu()) return false;
  if (are_safe_to_sum(bucket.gradients)) return true;
  if (layout_.tolerates_overflow || all_finite(bucket.gradients)) return false;
  std::int64_t bad = bucket.parameters.begin;
  while (all_finite(parameters_[bad].gradient)) ++bad;
  throw Error(
      fmt::format("the gradient of {} is not finite; no weight has been changed by it",
                  parameters_[bad].name),
      "lower the learning rate, or look for a division by zero or a root or logarithm of 0");
}

bool FlatParameters::has_gradient(std::size_t parameter) const {
  return parameters_[parameter].handles[0].grad().defined();
}

void FlatParameters::expose_gradient(std::size_t index, bool used) {
  // Only the first handle, or an optimizer that holds both would update tied weights twice.
  const FlatParameter& parameter = parameters_[index];
  for (const at::Tensor& handle : parameter.handles) handle.mutable_grad().reset();
  used_[index] = used;
  if (used && !layout_.shards_gradients) parameter.handles[0].mutable_grad() = parameter.gradient;
}

bool FlatParameters::is_to_be_updated(std::size_t parameter) const {
  return layout_.shards_gradients ? used_[parameter] : has_gradient(parameter);
}

void FlatParameters::reclaim(bool blocks_are_whole) {
  const c10::NoGradGuard no_grad;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const FlatParameter& parameter = parameters_[i];
    const bool is_whole = blocks_are_whole || buckets_[parameter.bucket].block == kNoBlock;
    for (const at::Tensor& handle : parameter.handles) {
      if (is_whole && !layout_.leaves_values && handle.data_ptr() != parameter.values.data_ptr())
        handle.set_data(parameter.values.copy_(handle));
    }
    if (!has_gradient(i) || parameter.handles[0].grad().is_same(parameter.gradient)) continue;
    adopt_gradient(i);
    expose_gradient(i, true);
  }
}

bool FlatParameters::fits() const {
  return !layout_.leaves_values || std::ranges::all_of(parameters_, [](const FlatParameter& one) {
    const at::Tensor& now = one.handles[0];
    return now.sizes() == one.values.sizes() && now.strides() == one.values.strides() &&
           now.dtype() == one.values.dtype();
  });
}

}  // namespace lockstep
