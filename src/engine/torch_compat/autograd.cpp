#include "engine/torch_compat/autograd.h"

#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

namespace lockstep::torch_compat {
namespace {

class AfterAccumulation final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit AfterAccumulation(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor& /*parameter*/) override { call_(); }

 private:
  std::function<void()> call_;
};

}  // namespace

void set_hook_after_accumulation(const at::Tensor& leaf, std::function<void()> hook) {
  torch::autograd::impl::set_post_acc_grad_hooks(
      leaf, std::make_unique<AfterAccumulation>(std::move(hook)));
}

void remove_hook_after_accumulation(const at::Tensor& leaf) {
  torch::autograd::impl::set_post_acc_grad_hooks(leaf, nullptr);
}

void mark_modified(const at::Tensor& tensor) { torch::autograd::impl::bump_version(tensor); }

}  // namespace lockstep::torch_compat
