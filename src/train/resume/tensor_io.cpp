#include "train/resume/tensor_io.h"

#include <ATen/ops/empty.h>
#include <lockstep/error.h>

#include <algorithm>

#include "engine/comm/group.h"
#include "run/weights/safetensors.h"

namespace lockstep {
namespace {

using TypeName = std::pair<at::ScalarType, std::string_view>;
constexpr auto kTypes = std::to_array<TypeName>({{at::kFloat, "F32"},
                                                 {at::kDouble, "F64"},
                                                 {at::kHalf, "F16"},
                                                 {at::kBFloat16, "BF16"},
                                                 {at::kLong, "I64"},
                                                 {at::kInt, "I32"},
                                                 {at::kShort, "I16"},
                                                 {at::kChar, "I8"},
                                                 {at::kByte, "U8"},
                                                 {at::kUInt16, "U16"},
                                                 {at::kUInt32, "U32"},
                                                 {at::kUInt64, "U64"},
                                                 {at::kBool, "BOOL"},
                                                 {at::kComplexFloat, "C64"},
                                                 {at::kFloat8_e5m2, "F8_E5M2"},
                                                 {at::kFloat8_e4m3fn, "F8_E4M3"}});

std::string encode(const NamedTensors& tensors) { return encode_safetensors({to_host(tensors)}); }

NamedTensors decode(std::string bytes) {
  return from_host(
      decode_safetensors(std::make_shared<const std::string>(std::move(bytes)), "another rank")
          .tensors);
}

}  // namespace

HostTensors to_host(const NamedTensors& tensors) {
  HostTensors host;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) continue;
    const auto* const type = std::ranges::find(kTypes, tensor.scalar_type(), &TypeName::first);
    if (type == kTypes.end() || tensor.layout() != at::kStrided) {
      throw Error(c10::str(name, " is a ", tensor.toString(), ", which safetensors cannot hold"),
                  "convert it to a dense tensor of a usual type");
    }
    const auto dense = std::make_shared<at::Tensor>(tensor.detach().cpu().contiguous());
    host[name] = {.dtype = std::string(type->second),
                  .shape = dense->sizes().vec(),
                  .bytes = {static_cast<const char*>(dense->data_ptr()), dense->nbytes()},
                  .owner = dense};
  }
  return host;
}

at::Tensor from_host(const HostTensor& tensor) {
  const auto* const type = std::ranges::find(kTypes, tensor.dtype, &TypeName::second);
  if (type == kTypes.end()) {
    throw UsageError("tensors of type " + tensor.dtype + " cannot be loaded",
                     "convert them to float32 in Python first");
  }
  at::Tensor result = at::empty(tensor.shape, type->first);
  std::ranges::copy(tensor.bytes, static_cast<char*>(result.data_ptr()));
  return result;
}

NamedTensors from_host(const HostTensors& tensors) {
  NamedTensors result;
  for (const auto& [name, tensor] : tensors) result[name] = from_host(tensor);
  return result;
}

NamedTensors broadcast_tensors(Group& group, const char* name, const NamedTensors& tensors,
                               int root) {
  if (group.size() == 1) return tensors;
  const bool is_root = group.rank() == root;
  std::string bytes = group.broadcast_bytes(name, is_root ? encode(tensors) : "", root);
  return is_root ? tensors : decode(std::move(bytes));
}

std::vector<NamedTensors> all_gather_tensors(Group& group, const char* name,
                                             const NamedTensors& tensors) {
  std::vector<NamedTensors> all;
  for (std::string& bytes : group.all_gather_bytes(name, encode(tensors))) {
    all.push_back(decode(std::move(bytes)));
  }
  return all;
}

void add_with_prefix(NamedTensors& target, const std::string& prefix, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) target[prefix + name] = tensor;
}

NamedTensors with_prefix(const NamedTensors& tensors, const std::string& prefix) {
  NamedTensors found;
  for (auto entry = tensors.lower_bound(prefix);
       entry != tensors.end() && entry->first.starts_with(prefix); ++entry) {
    found[entry->first.substr(prefix.size())] = entry->second;
  }
  return found;
}

}  // namespace lockstep
