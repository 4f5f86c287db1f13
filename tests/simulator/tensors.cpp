// The operators that make, resize and copy a GPU's tensors.
#include "tensors.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <cstring>

#include "memory.h"

namespace simulator {
namespace {

const c10::DispatchKeySet kOnGpu(c10::DispatchKey::CUDA);

std::size_t span_of(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

at::Tensor make_empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
                      std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                      std::optional<bool> is_pinned, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &device_allocator(), kOnGpu, c10::dtype_or_default(type),
                                   format);
}

at::Tensor make_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                        std::optional<at::Device> device, std::optional<bool> /*is_pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator(), kOnGpu,
                                           c10::dtype_or_default(type));
}

const at::Tensor& resize(const at::Tensor& tensor, c10::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() != sizes || format) {
    lay_out(tensor, sizes, at::detail::empty_meta(sizes, tensor.scalar_type(), format).strides());
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen's signature.
}

/// Only pinned memory is copied while the host goes on, and until it has waited it must leave that
/// alone. So what comes is held back, and what goes is compared.
at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return to;
  const c10::impl::ExcludeDispatchKeyGuard no_autograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const c10::Device device = to.is_cpu() ? from.device() : to.device();
  const std::string name = to.is_cpu() ? "download" : from.is_cpu() ? "upload" : "copy_";
  const Work work = enqueue(current_stream(device.index()), "launch", name);
  if (!from.is_cpu()) note_access(from, work, false, name);
  if (!to.is_cpu()) note_access(to, work, true, name);
  const at::Tensor source = from.is_cpu() ? from : host_alias(from);
  if (to.is_cpu() && non_blocking && is_pinned(to.const_data_ptr())) {
    when_known_to_host(work, [target = to.variable_data(), values = source.clone()] {
      const c10::InferenceMode any_tensor;
      target.copy_(values);
    });
    if (to.is_non_overlapping_and_dense()) std::memset(to.data_ptr(), 0xff, to.nbytes());
    return to;
  }
  if (to.is_cpu()) wait_for(device, name);
  (to.is_cpu() ? to : host_alias(to)).copy_(source);
  if (from.is_cpu() && non_blocking && is_pinned(from.const_data_ptr())) {
    const std::string_view bytes(static_cast<const char*>(from.const_data_ptr()), span_of(from));
    when_known_to_host(work, [held = from.storage(), bytes, sent = std::string(bytes)] {
      TORCH_CHECK(bytes == sent,
                  "simulated GPU: a race: the host changed pinned memory during its upload");
    });
  }
  if (from.is_cpu() && !non_blocking) wait_for(device, name);
  return to;
}

void record_tensor(at::Tensor& tensor, c10::Stream stream) {
  record_stream(tensor.storage().data(), stream);
}

}  // namespace

void register_tensor_operators(torch::Library& library) {
  library.impl("empty.memory_format", TORCH_FN(make_empty));
  library.impl("empty_strided", TORCH_FN(make_strided));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("copy_", TORCH_FN(copy));
  library.impl("record_stream", TORCH_FN(record_tensor));
}

at::Tensor host_alias(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  c10::Storage contents(c10::Storage::use_byte_size_t(), storage.nbytes(),
                        {contents_of(storage.data()), c10::kCPU}, c10::GetCPUAllocator(),
                        /*resizable=*/true);
  auto alias = at::detail::make_tensor<c10::TensorImpl>(
      std::move(contents), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                     tensor.storage_offset());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

void note_access(const at::Tensor& tensor, Work work, bool writes, const std::string& name) {
  if (tensor.numel() == 0) return;
  const auto* const first = static_cast<const char*>(tensor.storage().data());
  TORCH_CHECK(first != nullptr, "simulated GPU: ", name, " was given a tensor with no memory");
  note_access(first + tensor.storage_offset() * tensor.itemsize(), span_of(tensor), work, writes,
              name);
}

at::Tensor result_on(c10::Device device, const at::Tensor& values, Work work,
                     const std::string& name) {
  at::Tensor result =
      make_strided(values.sizes(), values.strides(), values.scalar_type(), {}, device, {});
  note_access(result, work, true, name);
  if (values.numel() > 0)
    std::memcpy(contents_of(result.const_data_ptr()), values.const_data_ptr(), span_of(values));
  return result;
}

void lay_out(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  const c10::Storage& storage = tensor.storage();
  const std::size_t needed = span_of(tensor) + tensor.storage_offset() * tensor.itemsize();
  if (tensor.numel() == 0 || needed <= storage.nbytes()) return;
  const c10::DeviceGuard guard(tensor.device());
  c10::DataPtr larger = device_allocator().allocate(needed);
  if (storage.nbytes() > 0)
    device_allocator().copy_data(larger.get(), storage.data(), storage.nbytes());
  storage.set_data_ptr_noswap(std::move(larger));
  storage.set_nbytes(needed);
}

void wait_for(c10::Device device, const std::string& reason) {
  const Mark end = end_of(number_of(current_stream(device.index())));
  wait_on_host(device.index(), end, reason);
}

}  // namespace simulator
