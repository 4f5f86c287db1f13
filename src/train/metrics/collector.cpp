#include "train/metrics/collector.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <lockstep/error.h>

#include "train/resume/tensor_io.h"

namespace lockstep {

void Collector::add(const std::string& name, const at::Tensor& values,
                    const std::vector<std::int64_t>& indices) {
  if (!values.defined() || values.dim() == 0 || values.size(0) != std::ssize(indices)) {
    throw Error(
        c10::str("'", name, "' has shape ", values.sizes(), " for a batch of ", indices.size()),
        "give one row for each sample");
  }
  Rows& rows = rows_[name];
  if (!rows.values.empty() && rows.values[0].sizes().slice(1) != values.sizes().slice(1)) {
    throw Error(c10::str("rows of '", name, "' have the shapes ", rows.values[0].sizes().slice(1),
                         " and ", values.sizes().slice(1)),
                "pad them to one shape in all batches");
  }
  rows.values.push_back(values.detach().clone());  // The step may reuse its memory.
  rows.indices.insert(rows.indices.end(), indices.begin(), indices.end());
  // Each move makes the host wait, so it takes many batches at once.
  constexpr std::size_t kMostOnDevice = std::size_t{16} << 20U;
  constexpr std::size_t kLeastBlock = 512;
  if (!values.is_cpu()) bytes_on_device_ += std::max(values.nbytes(), kLeastBlock);
  if (bytes_on_device_ >= kMostOnDevice) move_to_host();
}

void Collector::move_to_host() {
  for (auto& [name, rows] : rows_) {
    for (; rows.on_host < rows.values.size(); ++rows.on_host) {
      rows.values[rows.on_host] = rows.values[rows.on_host].cpu();
    }
  }
  bytes_on_device_ = 0;
}

NamedTensors Collector::sorted() const {
  NamedTensors tensors;
  for (const auto& [name, rows] : rows_) {
    const auto [indices, order] =
        at::tensor(rows.indices, at::kLong).sort(/*stable=*/true, 0, false);
    tensors["indices/" + name] = indices;
    std::vector<at::Tensor> on_host;
    for (const at::Tensor& values : rows.values) on_host.push_back(values.cpu());
    tensors["values/" + name] = at::cat(on_host).index_select(0, order);
  }
  return tensors;
}

void Collector::add_all(const NamedTensors& gathered) {
  for (const auto& [name, indices] : with_prefix(gathered, "indices/")) {
    const auto* const first = indices.data_ptr<std::int64_t>();
    add(name, gathered.at("values/" + name), {first, first + indices.numel()});
  }
}

NamedTensors Collector::gather(Group& group) const {
  Collector everyone;
  for (const NamedTensors& one :
       all_gather_tensors(group, "gathering collected values", sorted())) {
    everyone.add_all(one);
  }
  return everyone.sorted();
}

}  // namespace lockstep
