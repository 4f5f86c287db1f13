#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "engine/kernels/product.h"

namespace lockstep::kernels {
namespace {

constexpr std::size_t kMostPlans = 512;

/// All that a product of one shape needs, so that a call only sets addresses.
struct Plan {
  dnnl::matmul primitive;
  std::unordered_map<int, dnnl::memory> arguments;
  std::int64_t scratch_bytes = 0;
};

dnnl::memory::desc matrix(const dnnl::memory::dims& sizes, bool by_rows = true) {
  using Tag = dnnl::memory::format_tag;
  return {sizes, dnnl::memory::data_type::f32, by_rows ? Tag::ab : Tag::ba};
}

Plan make_plan(const dnnl::engine& engine, const at::Tensor& left, const at::Tensor& right,
               bool has_bias) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::matmul::primitive_desc described(
      engine, matrix(left.sizes().vec(), left.is_contiguous()),
      matrix(right.sizes().vec(), right.is_contiguous()),
      has_bias ? matrix({1, right.size(1)}) : dnnl::memory::desc(),
      matrix({left.size(0), right.size(1)}), attributes);
  Plan plan{.primitive = described,
            .scratch_bytes = static_cast<std::int64_t>(described.scratchpad_desc().get_size())};
  for (const int role :
       {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
    const auto layout = described.query_md(dnnl::query::exec_arg_md, role);
    if (!layout.is_zero()) plan.arguments[role] = dnnl::memory(layout, engine, DNNL_MEMORY_NONE);
  }
  return plan;
}

}  // namespace

std::optional<std::int64_t> least_work_for_onednn() { return std::int64_t{1} << 17U; }

at::Tensor onednn_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local dnnl::stream stream(engine);
  thread_local std::map<std::array<std::int64_t, 7>, Plan> plans;
  const std::array<std::int64_t, 7> key{left.size(0),         left.size(1),          right.size(1),
                                        left.is_contiguous(), right.is_contiguous(), bias.defined(),
                                        at::get_num_threads()};
  if (!plans.contains(key)) {
    if (plans.size() == kMostPlans) plans.clear();
    plans.emplace(key, make_plan(engine, left, right, bias.defined()));
  }
  const Plan& plan = plans.at(key);

  at::Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  const at::Tensor scratch = at::empty({plan.scratch_bytes}, at::kByte);
  for (const auto& [role, memory] : plan.arguments) {
    const at::Tensor& tensor = role == DNNL_ARG_SRC       ? left
                               : role == DNNL_ARG_WEIGHTS ? right
                               : role == DNNL_ARG_BIAS    ? bias
                               : role == DNNL_ARG_DST     ? result
                                                          : scratch;
    memory.set_data_handle(const_cast<void*>(tensor.const_data_ptr()));
  }
  plan.primitive.execute(stream, plan.arguments);
  stream.wait();
  return result;
}

}  // namespace lockstep::kernels
