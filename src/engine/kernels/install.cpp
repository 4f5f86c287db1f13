#include <torch/library.h>

#include <utility>

#include "engine/kernels/gemm.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// Not destroyed at exit, when other threads may still be computing.
torch::Library* installed = nullptr;

}  // namespace

void install() {
  if (installed != nullptr) return;
  Silence of_overriding;
  const c10::WarningUtils::WarningHandlerGuard guard(&of_overriding);
  installed =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  add_matmul(*installed);
  add_convolution(*installed);
  add_batch_norm(*installed);
  add_max_pool(*installed);
  if (wide_loops() == nullptr) return;
  add_attention(*installed);
  add_layer_norm(*installed);
  add_gelu(*installed);
  add_sum(*installed);
}

void uninstall() { delete std::exchange(installed, nullptr); }

bool is_emulated([[maybe_unused]] at::ScalarType type) {
#ifdef __x86_64__
  // Every processor with float16 arithmetic has bfloat16 too, but AMD's have only the latter.
  const bool has_bfloat16 = __builtin_cpu_supports("avx512bf16");
  return (type == at::kBFloat16 && !has_bfloat16) ||
         (type == at::kHalf && (!has_bfloat16 || __builtin_cpu_is("amd")));
#else
  return false;
#endif
}

}  // namespace lockstep::kernels
