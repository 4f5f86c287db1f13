#include <torch/library.h>

#include <mutex>

#include "engine/kernels/kernels.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void install() {
  static std::once_flag once;
  std::call_once(once, [] {
    Silence of_overriding;
    const c10::WarningUtils::WarningHandlerGuard guard(&of_overriding);
    // Never destroyed, since other threads may still be computing while the process exits.
    auto& cpu = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__,
                                    __LINE__);
    add_matmul(cpu);
    add_convolution(cpu);
    add_batch_norm(cpu);
    add_max_pool(cpu);
  });
}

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
