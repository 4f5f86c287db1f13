#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <lockstep/error.h>
#include <lockstep/state.h>

#include <algorithm>

namespace lockstep {
namespace {

const at::Tensor& find(const NamedTensors& tensors, const std::string& name,
                       std::optional<at::ScalarType> type, const char* kind) {
  const auto found = tensors.find(name);
  if (found != tensors.end() && (!type || found->second.scalar_type() == type))
    return found->second;
  throw Error(c10::str("the checkpoint's state has no ", kind, " named '", name, "'"),
              "read it as the type it was set with, and ask contains() about what may be absent");
}

}  // namespace

void State::set(const std::string& name, const std::string& value) {
  const at::Tensor bytes = at::empty({std::ssize(value)}, at::kByte);
  std::ranges::copy(value, static_cast<char*>(bytes.data_ptr()));
  set(name, bytes);
}

void State::set(const std::string& name, double value) {
  set(name, at::scalar_tensor(value, at::kDouble));
}

void State::set_integer(const std::string& name, std::int64_t value) {
  set(name, at::scalar_tensor(value, at::kLong));
}

at::Tensor State::tensor(const std::string& name) const {
  return find(tensors_, name, std::nullopt, "tensor").clone();
}

std::string State::text(const std::string& name) const {
  const at::Tensor bytes = find(tensors_, name, at::kByte, "text").contiguous();
  return {static_cast<const char*>(bytes.data_ptr()), bytes.nbytes()};
}

double State::real(const std::string& name) const {
  return find(tensors_, name, at::kDouble, "real number").item<double>();
}

std::int64_t State::integer(const std::string& name) const {
  return find(tensors_, name, at::kLong, "integer").item<std::int64_t>();
}

}  // namespace lockstep
