#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>
#include <lockstep/data.h>
#include <lockstep/error.h>

#include <typeinfo>

#include "base/hash.h"
#include "base/text.h"
#include "engine/data/read_error.h"

namespace lockstep {
namespace {

/// Applies `change(name, tensor)` to each defined tensor.
template <typename Change>
Sample map_tensors(const Sample& sample, const Change& change) {
  Sample result;
  if (sample.input.defined()) result.input = change("input", sample.input);
  if (sample.target.defined()) result.target = change("target", sample.target);
  for (const auto& [name, tensor] : sample.extra) {
    if (tensor.defined()) result.extra[name] = change(name, tensor);
  }
  return result;
}

Batch as_batch(Sample tensors) {
  return {std::move(tensors.input), std::move(tensors.target), std::move(tensors.extra)};
}

std::string layout_of(const Sample& sample) {
  std::vector<std::string> parts;
  map_tensors(sample, [&](const std::string& name, const at::Tensor& tensor) {
    parts.push_back(c10::str(name, " ", tensor.sizes()));
    return tensor;
  });
  return join(parts, ", ");
}

template <typename Pick>
at::Tensor stack_field(const std::vector<Sample>& samples, const Pick& pick) {
  const at::Tensor first = pick(samples.front());
  std::vector<at::Tensor> rows;
  rows.reserve(samples.size());
  for (const Sample& sample : samples) {
    const at::Tensor& row = rows.emplace_back(pick(sample));
    if (row.defined() == first.defined() && (!row.defined() || row.sizes() == first.sizes()) &&
        sample.extra.size() == samples.front().extra.size()) {
      continue;
    }
    throw Error(fmt::format("one sample holds {} and another {}, so they cannot be stacked",
                            layout_of(samples.front()), layout_of(sample)),
                "give all samples one shape, or override collate() to pad them");
  }
  return first.defined() ? at::stack(rows) : at::Tensor();
}

/// Evenly spaced elements: enough to tell datasets apart without reading a huge one. Reals are few
/// and rounded, because processors differ in the last bits of data that a program computes.
at::Tensor probe(const at::Tensor& tensor) {
  const std::int64_t count = tensor.is_floating_point() ? 256 : 65536;
  const std::int64_t stride = (tensor.numel() / count) | 1;
  const at::Tensor places = at::arange(0, tensor.numel(), stride).to(tensor.device());
  const at::Tensor picked = tensor.detach().take(places).cpu();
  return tensor.is_floating_point() ? picked.to(at::kBFloat16) : picked;
}

}  // namespace

const at::Tensor& Batch::operator[](const std::string& name) const {
  if (const auto found = extra.find(name); found != extra.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& entry : extra) names.push_back(entry.first);
  throw Error(
      fmt::format("the batch has no tensor named '{}'", name),
      names.empty() ? "add it to each Sample's `extra`" : "use one of " + join(names, ", "));
}

Batch Source::collate(const std::vector<Sample>& samples) const {
  Batch batch{stack_field(samples, [](const Sample& sample) { return sample.input; }),
              stack_field(samples, [](const Sample& sample) { return sample.target; })};
  for (const auto& entry : samples.front().extra) {
    batch.extra[entry.first] = stack_field(samples, [&](const Sample& sample) {
      const auto found = sample.extra.find(entry.first);
      return found == sample.extra.end() ? at::Tensor() : found->second;
    });
  }
  return batch;
}

Batch Dataset::get_batch(std::span<const std::int64_t> indices,
                         const std::function<Random(std::size_t)>& random_for) const {
  std::vector<Sample> samples;
  samples.reserve(indices.size());
  for (std::size_t i = 0; i < indices.size(); ++i) {
    Random random = random_for(i);
    try {
      samples.push_back(get(indices[i], random));
    } catch (...) {
      rethrow_read_error(fmt::format("sample {}", indices[i]));
    }
  }
  return collate(samples);
}

TensorDataset::TensorDataset(at::Tensor input, at::Tensor target, NamedTensors extra)
    : rows_{std::move(input), std::move(target), std::move(extra)} {
  map_tensors(rows_, [&](const std::string&, const at::Tensor& tensor) {
    if (tensor.dim() == 0 || (size_ >= 0 && tensor.size(0) != size_)) {
      throw UsageError("the tensors of a TensorDataset differ in length: " + layout_of(rows_),
                       "give each of them one row for each sample");
    }
    size_ = tensor.size(0);
    return tensor;
  });
  if (size_ < 0) throw UsageError("a TensorDataset was given no tensor", "pass its inputs");
}

Sample TensorDataset::get(std::int64_t index, Random& /*random*/) const {
  return map_tensors(rows_,
                     [&](const std::string&, const at::Tensor& rows) { return rows[index]; });
}

Batch TensorDataset::get_batch(std::span<const std::int64_t> indices,
                               const std::function<Random(std::size_t)>& random_for) const {
  if (typeid(*this) != typeid(TensorDataset)) return Dataset::get_batch(indices, random_for);
  const at::Tensor picked =
      at::from_blob(const_cast<std::int64_t*>(indices.data()), {std::ssize(indices)}, at::kLong);
  return as_batch(map_tensors(rows_, [&](const std::string&, const at::Tensor& rows) {
    return rows.index_select(0, rows.is_cpu() ? picked : picked.to(rows.device()));
  }));
}

std::string TensorDataset::fingerprint() const {
  Sha256 hash;
  hash.update(layout_of(rows_));
  map_tensors(rows_, [&](const std::string&, const at::Tensor& rows) {
    const at::Tensor picked = probe(rows);
    hash.update({static_cast<const char*>(picked.data_ptr()), picked.nbytes()});
    return rows;
  });
  return hash.hex().substr(0, 12);
}

}  // namespace lockstep
