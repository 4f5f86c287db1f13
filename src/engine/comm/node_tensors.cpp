#include "engine/comm/node_tensors.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>

#include <memory>
#include <sstream>
#include <system_error>

#include "cluster/link/job_link.h"
#include "engine/comm/node_memory.h"

namespace lockstep {
namespace {

constexpr std::size_t kAlignment = 64;

std::size_t aligned_bytes(const at::Tensor& tensor) {
  return (tensor.nbytes() / kAlignment + 1) * kAlignment;
}

/// Null if the system refuses.
std::shared_ptr<NodeMemory> try_memory(const std::string& handle, std::size_t bytes) {
  try {
    return std::make_shared<NodeMemory>(handle, bytes, 1, false);
  } catch (const std::system_error&) {
    return nullptr;
  }
}

/// The type, number of dimensions and sizes of each.
std::string layout_of(const std::vector<at::Tensor>& tensors) {
  std::ostringstream text;
  for (const at::Tensor& tensor : tensors) {
    text << static_cast<int>(tensor.scalar_type()) << ' ' << tensor.dim() << ' ';
    for (const std::int64_t size : tensor.sizes()) text << size << ' ';
  }
  return text.str();
}

std::vector<at::Tensor> tensors_in(const std::shared_ptr<NodeMemory>& memory,
                                   const std::string& layout) {
  std::vector<at::Tensor> tensors;
  std::istringstream text(layout);
  std::byte* next = memory->data();
  for (int type = 0, dimensions = 0; text >> type >> dimensions;) {
    std::vector<std::int64_t> sizes(dimensions);
    for (std::int64_t& size : sizes) text >> size;
    tensors.push_back(at::from_blob(
        next, sizes, [memory](void*) {}, at::TensorOptions(static_cast<at::ScalarType>(type))));
    next += aligned_bytes(tensors.back());
  }
  return tensors;
}

/// Replaces each tensor by a copy in new shared memory, and returns what a peer needs to find them.
std::string publish(std::vector<at::Tensor>& tensors) {
  std::size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += aligned_bytes(tensor);
  const auto memory = try_memory({}, bytes);
  if (!memory) return {};
  const std::string layout = layout_of(tensors);
  const std::vector<at::Tensor> shared = tensors_in(memory, layout);
  const c10::NoGradGuard no_grad;
  for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = shared[i].copy_(tensors[i]);
  return memory->handle() + '\n' + layout;
}

}  // namespace

std::vector<at::Tensor> share_in_node(JobLink& link, const char* name,
                                      const std::function<std::vector<at::Tensor>()>& load) {
  const bool is_first = link.self().local_rank == 0;
  link.barrier(name);
  std::vector<at::Tensor> tensors;
  if (is_first) tensors = load();
  const std::string offer = link.decide_by_node(
      name, is_first && link.node_size() > 1 ? publish(tensors) : "",
      [](const auto& offers) { return std::vector(offers.size(), offers.front()); });
  if (!is_first) {
    const std::size_t line_end = offer.find('\n');
    const auto memory = offer.empty() ? nullptr : try_memory(offer.substr(0, line_end), 0);
    tensors = memory ? tensors_in(memory, offer.substr(line_end)) : load();
  }
  link.barrier(name);  // The memory would go if the first rank let go before the others had it.
  return tensors;
}

}  // namespace lockstep
