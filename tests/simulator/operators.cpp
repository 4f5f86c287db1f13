// Runs every other operator with the CPU's kernel, on aliases of its tensors.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <set>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "backend.h"
#include "cuda_only.h"
#include "tensors.h"

namespace simulator {
namespace {

const c10::DispatchKeySet kOnCpu(c10::DispatchKey::CPU);

std::string short_name(const c10::OperatorName& name) {
  return name.name.substr(name.name.rfind(':') + 1);
}

/// `value`, with each of its tensors replaced by what `change` makes of it.
template <typename Change>
c10::IValue map_tensors(const c10::IValue& value,
                        const Change& change) {  // NOLINT(misc-no-recursion)
  if (value.isTensor())
    return value.toTensor().defined() ? c10::IValue(change(value.toTensor())) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), change));
  return list;
}

/// A foreach operator takes one launch only for dense lists of one type and layout.
std::size_t launches_of(const std::string& name, c10::ArrayRef<c10::IValue> arguments) {
  if (!name.starts_with("_foreach_")) return 1;
  const std::vector<at::Tensor> first = arguments[0].toTensorVector();
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensorList()) continue;
    const auto are_alike = [&](const at::Tensor& one, const at::Tensor& other) {
      return one.is_non_overlapping_and_dense() && one.dtype() == first[0].dtype() &&
             one.sizes() == other.sizes() && one.strides() == other.strides();
    };
    if (!std::ranges::equal(argument.toTensorVector(), first, are_alike)) return first.size();
  }
  return 1;
}

class Launch {
 public:
  Launch(const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : op_(op),
        stack_(stack),
        name_(short_name(op.operator_name())),
        first_(stack.size() - op.schema().arguments().size()) {}

  void run() {
    const c10::impl::ExcludeDispatchKeyGuard plain(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    const std::size_t launches = launches_of(name_, arguments());
    move_arguments_to_host();
    for (std::size_t i = 0; i < launches; ++i)
      work_ = enqueue(current_stream(device_.index()), "launch", name_);
    for (const Alias& one : aliases_) note_access(one.tensor, work_, one.is_written, name_);
    compute();
    for (const Alias& one : aliases_) follow_resize(one);
    for (std::size_t i = first_; i < stack_.size(); ++i) {
      stack_[i] = map_tensors(stack_[i], [&](const at::Tensor& result) {
        const auto found = std::ranges::find_if(
            aliases_, [&](const Alias& one) { return one.alias.is_same(result); });
        return found != aliases_.end() ? found->tensor : result_on(device_, result, work_, name_);
      });
    }
    if (makes_host_wait()) wait_for(device_, name_);
  }

 private:
  struct Alias {
    at::Tensor tensor;
    at::Tensor alias;
    bool is_written;
  };

  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments() const {
    return c10::ArrayRef(stack_).slice(first_);
  }
  [[nodiscard]] bool is_collective() const {
    return op_.operator_name().name.starts_with("c10d::");
  }

  void take_device(c10::Device device) {
    TORCH_CHECK(device_.is_cpu() || device_ == device,
                "Expected all tensors to be on the same device, but ", name_, " got ", device_,
                " and ", device);
    device_ = device;
  }

  at::Tensor to_host(const at::Tensor& tensor, const c10::Argument& argument) {
    const bool is_written =
        is_collective() || (argument.alias_info() != nullptr && argument.alias_info()->isWrite());
    if (!tensor.is_cpu()) {
      take_device(tensor.device());
      return aliases_.emplace_back(Alias{tensor, host_alias(tensor), is_written}).alias;
    }
    const bool is_list = argument.type()->kind() == c10::TypeKind::ListType;
    const bool is_number =
        tensor.dim() == 0 && !is_written && !is_list && !name_.starts_with("_amp_");
    TORCH_CHECK(is_number || (is_list && argument.name() == "indices"),
                "Expected all tensors to be on the same device, but ", name_, " got its ",
                argument.name(), " on the CPU");
    return tensor;
  }

  void move_arguments_to_host() {
    const std::vector<c10::Argument>& declared = op_.schema().arguments();
    for (std::size_t i = 0; i < declared.size(); ++i) {
      c10::IValue& value = stack_[first_ + i];
      value = map_tensors(value, [&](const at::Tensor& one) { return to_host(one, declared[i]); });
      if (!value.isDevice()) continue;
      take_device(current_stream(value.toDevice().index()).device());
      value = c10::Device(c10::kCPU);
    }
    for (std::size_t i = 0; i < declared.size(); ++i) {
      c10::IValue& value = stack_[first_ + i];
      if (declared[i].name() == "generator")
        value = numbers_of(value.toOptional<at::Generator>(), device_.index());
    }
  }

  void compute() {
    const auto own = cuda_only_operators().find(name_);
    if (own != cuda_only_operators().end() && op_.operator_name().overload_name.empty()) {
      const std::vector<c10::IValue> results = own->second(arguments(), device_.index());
      stack_.resize(first_);
      stack_.insert(stack_.end(), results.begin(), results.end());
      return;
    }
    if (name_ == "nll_loss_forward" || name_ == "index_select") assert_indices_in_range();
    op_.redispatchBoxed(kOnCpu, &stack_);
    if (is_collective()) stack_.back().toCustomClass<c10d::Work>()->wait();
  }

  /// A GPU goes on, and a later call fails.
  void assert_indices_in_range() {
    const bool is_loss = name_ == "nll_loss_forward";
    const at::Tensor values = arguments()[0].toTensor();
    c10::IValue& indices = stack_[first_ + (is_loss ? 1 : 2)];
    const std::int64_t count =
        values.dim() == 0 ? 1 : values.size(is_loss ? -1 : arguments()[1].toInt());
    if (!indices.toTensor().ge(count).any().item<bool>()) return;
    indices = indices.toTensor().clamp_max(count - 1);
    fail_for_good("device-side assert triggered");
  }

  void follow_resize(const Alias& one) const {
    const bool has_moved = one.alias.storage().data() != host_alias(one.tensor).storage().data();
    if (!has_moved && one.alias.sizes() == one.tensor.sizes() &&
        one.alias.strides() == one.tensor.strides())
      return;
    lay_out(one.tensor, one.alias.sizes(), one.alias.strides());
    note_access(one.tensor, work_, true, name_);
    if (has_moved) host_alias(one.tensor).copy_(one.alias);
  }

  [[nodiscard]] bool makes_host_wait() const {
    const auto is_mask = [](const Alias& one) { return one.tensor.scalar_type() == at::kBool; };
    if (name_ == "index") return std::any_of(aliases_.begin() + 1, aliases_.end(), is_mask);
    return op_.hasTag(at::Tag::data_dependent_output) || op_.hasTag(at::Tag::dynamic_output_shape);
  }

  const c10::OperatorHandle& op_;
  torch::jit::Stack& stack_;
  std::string name_;
  std::size_t first_;  // Of the arguments, and then of the results, in the stack.
  c10::Device device_ = c10::kCPU;
  std::vector<Alias> aliases_;
  Work work_;
};

void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack) { Launch(op, *stack).run(); }

/// For operators that touch no contents.
void run_as_is(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
}

void refuse(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "simulated GPU: there is no ", op.operator_name());
}

bool is_view(const c10::FunctionSchema& schema) {
  const c10::AliasInfo* const alias =
      schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias != nullptr && !alias->isWrite();
}

torch::Library& library_of(const char* name_space) {
  return *new torch::Library(torch::Library::IMPL, name_space, c10::DispatchKey::CUDA, __FILE__,
                             __LINE__);
}

void register_operators() {
  torch::Library& aten = library_of("aten");
  torch::Library& c10d = library_of("c10d");
  register_tensor_operators(aten);
  library_of("_").fallback(torch::CppFunction::makeFromBoxedFunction<&refuse>());
  // Their kernels for any device choose among those of real ones.
  const std::set<std::string> whole = {"convolution", "convolution_backward"};
  // LibTorch warns when a kernel replaces another, as those for torch.distributed do.
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);

  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& full : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(full);
    if (!op) continue;
    const std::string name = short_name(full);
    const bool has_cpu_kernel = op->hasKernelForDispatchKey(c10::DispatchKey::CPU);
    if (full.name.starts_with("c10d::") && has_cpu_kernel && !name.ends_with("barrier")) {
      c10d.impl(c10::toString(full).c_str(), torch::CppFunction::makeFromBoxedFunction<&launch>());
    }
    if (!full.name.starts_with("aten::") || op->hasKernelForDispatchKey(c10::DispatchKey::CUDA))
      continue;
    const bool is_own = full.overload_name.empty() &&
                        (whole.contains(name) || cuda_only_operators().contains(name));
    if (!has_cpu_kernel && !is_own && !name.starts_with("_foreach_")) continue;
    aten.impl(c10::toString(full).c_str(),
              is_view(op->schema()) || name == "set_" || name == "is_set_to"
                  ? torch::CppFunction::makeFromBoxedFunction<&run_as_is>()
                  : torch::CppFunction::makeFromBoxedFunction<&launch>());
  }
}

[[maybe_unused]] const bool kRegistered = (register_operators(), true);

}  // namespace
}  // namespace simulator
