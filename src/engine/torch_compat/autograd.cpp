#include "engine/torch_compat/autograd.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

namespace lockstep::torch_compat {
namespace {

class AfterAccumulation final : public torch::autograd::FunctionPostHook {
 public:
  using Tensors = torch::autograd::variable_list;

  explicit AfterAccumulation(std::function<void()> call) : call_(std::move(call)) {}
  Tensors operator()(const Tensors& outputs, const Tensors& /*inputs*/) override {
    call_();
    return outputs;
  }

 private:
  std::function<void()> call_;
};

}  // namespace

std::shared_ptr<void> hook_after_accumulation(const at::Tensor& leaf, std::function<void()> hook) {
  // A frozen leaf gives no node. It keeps this one for as long as anything else holds it.
  const bool was_trainable = leaf.requires_grad();
  leaf.set_requires_grad(true);
  const auto node = torch::autograd::impl::grad_accumulator(leaf);
  leaf.set_requires_grad(was_trainable);
  const auto key = node->add_post_hook(std::make_unique<AfterAccumulation>(std::move(hook)));
  return {nullptr, [node, key](void* /*nothing*/) { node->del_post_hook(key); }};
}

void mark_modified(const at::Tensor& tensor) { torch::autograd::impl::bump_version(tensor); }

}  // namespace lockstep::torch_compat
