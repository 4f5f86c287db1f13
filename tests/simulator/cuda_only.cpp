#include "cuda_only.h"

#include <ATen/ATen.h>

#include "backend.h"

namespace simulator {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;
using Results = std::vector<c10::IValue>;

at::Tensor tensor_in(const c10::IValue& value) {
  return value.isNone() ? at::Tensor() : value.toTensor();
}

at::ScalarType sum_type(const at::Tensor& input) {
  return input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

/// Channels last, in float64, so that values by channel broadcast against it.
at::Tensor rows_of(const c10::IValue& value) {
  return value.toTensor().to(at::kDouble).movedim(1, -1);
}
at::Tensor flat_rows_of(const c10::IValue& value) { return rows_of(value).flatten(0, -2); }
at::Tensor shaped_as(const at::Tensor& input, const at::Tensor& rows) {
  return at::empty_like(input).copy_(rows.movedim(-1, 1));
}

at::Tensor of_type(const c10::IValue& value, at::ScalarType type) {
  const at::Tensor& tensor = value.toTensor();
  TORCH_CHECK(tensor.scalar_type() == type, "expected scalar type ", type, " but found ",
              tensor.scalar_type());
  return tensor.to(at::kDouble);
}

Results dropout(Arguments given, c10::DeviceIndex device) {
  const at::Tensor& input = given[0].toTensor();
  const double kept = 1 - given[1].toDouble();
  const at::Tensor mask = at::empty_like(input, at::kBool).bernoulli_(kept, numbers_of({}, device));
  return {input * mask / kept, mask};
}

Results stats(Arguments given, c10::DeviceIndex /*device*/) {
  const auto [variance, mean] = at::var_mean(flat_rows_of(given[0]), {0}, /*unbiased=*/false);
  const at::ScalarType type = sum_type(given[0].toTensor());
  return {mean.to(type), (variance + given[1].toDouble()).rsqrt().to(type)};
}

Results gather_stats(Arguments given, c10::DeviceIndex /*device*/) {
  const at::Tensor running_mean = tensor_in(given[3]);
  const at::Tensor running_var = tensor_in(given[4]);
  const at::Tensor typed = running_mean.defined() ? running_mean : given[0].toTensor();
  const double momentum = given[5].toDouble();
  const double eps = given[6].toDouble();
  const at::Tensor means = of_type(given[1], sum_type(typed));
  const at::Tensor counts = of_type(given[7], typed.scalar_type()).unsqueeze(1);
  TORCH_CHECK(counts.gt(0).all().item<bool>(),
              "simulated GPU: the real kernel may divide by a count of 0");
  const at::Tensor total = counts.sum();
  const at::Tensor mean = (counts * means).sum(0) / total;
  const at::Tensor squares =
      (counts * (of_type(given[2], sum_type(typed)).pow(-2) - eps + (means - mean).square()))
          .sum(0);
  if (running_mean.defined()) running_mean.lerp_(mean.to(running_mean.dtype()), momentum);
  if (running_var.defined())
    running_var.lerp_((squares / (total - 1)).to(running_var.dtype()), momentum);
  return {mean.to(sum_type(typed)), (squares / total + eps).rsqrt().to(sum_type(typed))};
}

Results element(Arguments given, c10::DeviceIndex /*device*/) {
  at::Tensor rows = (rows_of(given[0]) - given[3].toTensor()) * given[4].toTensor();
  if (const at::Tensor weight = tensor_in(given[1]); weight.defined()) rows = rows * weight;
  if (const at::Tensor bias = tensor_in(given[2]); bias.defined()) rows = rows + bias;
  return {shaped_as(given[0].toTensor(), rows)};
}

Results backward_reduce(Arguments given, c10::DeviceIndex /*device*/) {
  const at::Tensor gradient = flat_rows_of(given[0]);
  const at::ScalarType type = given[2].toTensor().scalar_type();
  const at::Tensor plain = gradient.sum(0).to(type);
  const at::Tensor by_deviation =
      (gradient * (flat_rows_of(given[1]) - given[2].toTensor())).sum(0).to(type);
  const auto if_asked = [&](int flag, const at::Tensor& values) {
    return given[flag].toBool() ? values : at::Tensor();
  };
  return {if_asked(5, plain), if_asked(5, by_deviation),
          if_asked(6, by_deviation * given[3].toTensor()), if_asked(7, plain)};
}

Results backward_element(Arguments given, c10::DeviceIndex /*device*/) {
  const at::Tensor total = of_type(given[7], at::kInt).sum();
  const at::Tensor& inverse = given[3].toTensor();
  const at::Tensor deviations = rows_of(given[1]) - given[2].toTensor();
  at::Tensor rows =
      (rows_of(given[0]) -
       (given[5].toTensor() + deviations * inverse.square() * given[6].toTensor()) / total) *
      inverse;
  if (tensor_in(given[4]).defined()) rows = rows * of_type(given[4], inverse.scalar_type());
  return {shaped_as(given[1].toTensor(), rows)};
}

/// These may take float16 and give float32.
HostKernel softmax_by(at::Tensor (*kernel)(const at::Tensor&, std::int64_t, bool)) {
  return [kernel](Arguments given, c10::DeviceIndex /*device*/) -> Results {
    const at::Tensor& input = given[0].toTensor();
    return {kernel(given[2].toBool() ? input.to(at::kFloat) : input, given[1].toInt(), false)};
  };
}

HostKernel softmax_backward_by(at::Tensor (*kernel)(const at::Tensor&, const at::Tensor&,
                                                    std::int64_t, at::ScalarType)) {
  return [kernel](Arguments given, c10::DeviceIndex /*device*/) -> Results {
    const at::Tensor& gradient = given[0].toTensor();
    return {kernel(gradient, given[1].toTensor(), given[2].toInt(), gradient.scalar_type())
                .to(given[3].toScalarType())};
  };
}

}  // namespace

const std::map<std::string, HostKernel>& cuda_only_operators() {
  static const auto& all = *new std::map<std::string, HostKernel>{
      {"native_dropout", dropout},
      {"batch_norm_stats", stats},
      {"batch_norm_gather_stats_with_counts", gather_stats},
      {"batch_norm_elemt", element},
      {"batch_norm_backward_reduce", backward_reduce},
      {"batch_norm_backward_elemt", backward_element},
      {"_softmax", softmax_by(at::_softmax)},
      {"_log_softmax", softmax_by(at::_log_softmax)},
      {"_softmax_backward_data", softmax_backward_by(at::_softmax_backward_data)},
      {"_log_softmax_backward_data", softmax_backward_by(at::_log_softmax_backward_data)}};
  return all;
}

}  // namespace simulator
