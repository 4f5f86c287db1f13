// Under autocast, LibTorch chooses oneDNN's LSTM because the input is float32, and only then
// narrows it, to a type that oneDNN refuses on most processors. Its other recurrent layers are
// sound.
#include <ATen/autocast_mode.h>
#include <ATen/ops/lstm_compositeimplicitautograd_dispatch.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <mutex>
#include <vector>

#include "engine/kernels/kernels.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

std::vector<at::Tensor> all_in_float32(at::TensorList tensors) {
  std::vector<at::Tensor> wide;
  for (const at::Tensor& tensor : tensors) wide.push_back(tensor.to(at::kFloat));
  return wide;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_under_autocast(
    const at::Tensor& input, at::TensorList state, at::TensorList weights, bool has_biases,
    std::int64_t layers, double dropout, bool training, bool bidirectional, bool batch_first) {
  const auto run = [&](const at::Tensor& x, at::TensorList h, at::TensorList w) {
    return at::compositeimplicitautograd::lstm(x, h, w, has_biases, layers, dropout, training,
                                               bidirectional, batch_first);
  };
  if (!at::autocast::is_autocast_eligible(input, at::kCPU) || input.scalar_type() == at::kDouble) {
    return run(input, state, weights);
  }
  const at::ScalarType type = at::autocast::get_autocast_dtype(at::kCPU);
  // Given the narrow input, LibTorch does ask whether oneDNN can take it.
  if (!is_emulated(type)) return run(input.to(type), state, weights);

  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto [output, hidden, cell] =
      run(input.to(at::kFloat), all_in_float32(state), all_in_float32(weights));
  return {output.to(type), hidden.to(type), cell.to(type)};
}

}  // namespace

void install_lstm_autocast() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Never destroyed, since other threads may still be computing while the process exits.
    auto& autocast = *new torch::Library(torch::Library::IMPL, "aten",
                                         c10::DispatchKey::AutocastCPU, __FILE__, __LINE__);
    autocast.impl("lstm.input", TORCH_FN(lstm_under_autocast));
  });
}

}  // namespace lockstep::kernels
