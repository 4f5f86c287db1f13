// scaled_dot_product_attention, one head at a time. A head's keys and values are packed once, and
// its scores exist only for a block of queries, in the cache.
#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward_cpu_dispatch.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_cpu_dispatch.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <cmath>

#include "engine/kernels/gemm.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

constexpr Index kQueriesABlock = 96;
constexpr Index kMostKeyValues = Index{1} << 16U;  // Of a head. LibTorch takes its keys in blocks.

/// A tensor of (batch, head, position, feature), whose features lie side by side.
class Heads {
 public:
  explicit Heads(const at::Tensor& tensor)
      : positions(evenly(tensor.size(2), tensor.stride(2))),
        data_(const_cast<float*>(tensor.const_data_ptr<float>())),
        heads_(tensor.size(1)),
        strides_(tensor.strides()) {}

  /// Heads are numbered through the whole batch.
  [[nodiscard]] wide::Panels<float> of(Index head, Index position = 0) const {
    return {
        data_ + head / heads_ * strides_[0] + head % heads_ * strides_[1] + position * strides_[2],
        strides_[2]};
  }
  [[nodiscard]] wide::Offsets first(Index count) const { return std::span(positions).first(count); }

  std::vector<Index> positions;

 private:
  float* data_;
  Index heads_;
  at::IntArrayRef strides_;
};

bool is_heads(const at::Tensor& tensor, at::IntArrayRef sizes) {
  return is_floats(tensor) && tensor.sizes() == sizes && tensor.stride(3) == 1;
}

bool suits_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     double dropout, const Maybe& mask) {
  if (dropout != 0 || query.dim() != 4 || key.dim() != 4) return false;
  const std::array keys{query.size(0), query.size(1), key.size(2), query.size(3)};
  const std::array scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  return is_heads(query, query.sizes()) && is_heads(key, keys) && is_heads(value, keys) &&
         key.size(2) * key.size(3) <= kMostKeyValues &&
         shares_evenly(query.size(0) * query.size(1)) &&
         (!is_given(mask) ||
          ((mask->dim() == 2 || mask->dim() == 4) && at::is_expandable_to(mask->sizes(), scores) &&
           is_heads(mask->expand(scores), scores)));
}

/// What both passes know.
class Attention {
 public:
  Attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value, bool is_causal,
            const Maybe& mask, std::optional<double> given_scale)
      : queries(query),
        keys(key),
        values(value),
        heads(query.size(0) * query.size(1)),
        length(key.size(2)),
        width(query.size(3)),
        line(wide::in_whole_panels(length) | wide::kPanel),
        scale(static_cast<float>(given_scale.value_or(1 / std::sqrt(width)))),
        steps(evenly(std::max(width, length), 1)),
        lines(evenly(kQueriesABlock, line)),
        is_causal_(is_causal) {
    if (!is_given(mask)) return;
    whole_mask_ = mask->expand({query.size(0), query.size(1), query.size(2), length});
    mask_.emplace(whole_mask_);
  }

  /// How many keys, from the first, a query sees.
  [[nodiscard]] Index seen_by(Index query) const {
    return is_causal_ ? std::min(query + 1, length) : length;
  }
  [[nodiscard]] const float* mask_of(Index head, Index query) const {
    return mask_ ? mask_->of(head, query).data : nullptr;
  }

  void pack(const wide::Panels<float>& from, wide::Offsets rows, const PackedMatrix& to) const {
    loops.pack(from.data, rows, width, to.panels());
  }
  void pack_transposed(const wide::Panels<float>& from, const PackedMatrix& to) const {
    loops.transpose_in(from.data, {length, width, from.row}, to.panels());
  }

  /// scores = rows × transposed keys or values.
  void score(const float* left, wide::Offsets rows, const PackedMatrix& transposed, Index seen,
             float* scores) const {
    loops.multiply({.left = left,
                    .rows = rows,
                    .terms = std::span(steps).first(width),
                    .right = transposed.panels().read_only(),
                    .columns = seen,
                    .out = {scores, line}});
  }
  /// out = scores × right, with a row for each query.
  void mix_keys(const float* scores, Index count, Index seen, const PackedMatrix& right,
                const wide::Panels<float>& out) const {
    loops.multiply({.left = scores,
                    .rows = std::span(lines).first(count),
                    .terms = std::span(steps).first(seen),
                    .right = right.panels().read_only(),
                    .columns = width,
                    .out = out});
  }
  /// out += transposed scores × right, with a row for each key.
  void mix_queries(const float* scores, Index count, Index seen, const PackedMatrix& right,
                   const wide::Panels<float>& out) const {
    loops.multiply({.left = scores,
                    .rows = std::span(steps).first(seen),
                    .terms = std::span(lines).first(count),
                    .right = right.panels().read_only(),
                    .columns = width,
                    .out = out,
                    .adds = true});
  }

  const wide::Loops& loops = *wide_loops();
  Heads queries, keys, values;
  Index heads;
  Index length;  ///< Keys of a head.
  Index width;
  Index line;  ///< From one query's scores to the next's.
  float scale;
  std::vector<Index> steps, lines;

 private:
  bool is_causal_;
  at::Tensor whole_mask_;
  std::optional<Heads> mask_;
};

/// In LibTorch's order for these: the heads of a position lie together.
at::Tensor empty_by_position(at::IntArrayRef sizes) {
  const Index width = sizes.size() == 4 ? sizes[3] : 1;
  const std::array<Index, 4> strides{sizes[1] * sizes[2] * width, width, sizes[1] * width, 1};
  return at::detail::empty_strided_cpu(sizes, {strides.data(), sizes.size()}, at::kFloat);
}

std::tuple<at::Tensor, at::Tensor> attend(const at::Tensor& query, const at::Tensor& key,
                                          const at::Tensor& value, double dropout, bool is_causal,
                                          const Maybe& mask, std::optional<double> scale) {
  const at::Tensor output = at::empty_like(query);
  if (!suits_attention(query, key, value, dropout, mask) || output.stride(3) != 1) {
    return at::cpu::_scaled_dot_product_flash_attention_for_cpu(query, key, value, dropout,
                                                                is_causal, mask, scale);
  }
  const Attention all(query, key, value, is_causal, mask, scale);
  const at::Tensor log_sum = empty_by_position(query.sizes().slice(0, 3));
  const Heads outputs(output);
  const Heads log_sums(log_sum);
  const Index queries = query.size(2);
  for_each_share(all.heads, [&](const Share& share) {
    const PackedMatrix keys(all.width, all.length);
    const PackedMatrix values(all.length, all.width);
    const Scratch scores(kQueriesABlock * all.line);
    for (Index head = share.begin; head < share.end; ++head) {
      all.pack_transposed(all.keys.of(head), keys);
      all.pack(all.values.of(head), all.values.positions, values);
      for (Index first = 0; first < queries; first += kQueriesABlock) {
        const Index count = std::min(kQueriesABlock, queries - first);
        const Index seen = all.seen_by(first + count - 1);
        all.score(all.queries.of(head, first).data, all.queries.first(count), keys, seen,
                  scores.data());
        const wide::Panels<float> sums = log_sums.of(head, first);
        for (Index i = 0; i < count; ++i) {
          float* const row = scores.data() + i * all.line;
          const Index own = all.seen_by(first + i);
          *sums.at(i, 0) = all.loops.softmax(row, all.mask_of(head, first + i), own, all.scale);
          std::fill(row + own, row + seen, 0.0F);
        }
        all.mix_keys(scores.data(), count, seen, values, outputs.of(head, first));
      }
    }
  });
  return {output, log_sum};
}

/// The backward pass's tensors, besides the inputs.
struct AttentionGradients {
  Heads upstream, outputs, log_sums;
  Heads of_queries, of_keys, of_values;
};

void attend_backward_in(const Share& share, const Attention& all, const AttentionGradients& with) {
  const PackedMatrix keys_by_feature(all.width, all.length);
  const PackedMatrix values_by_feature(all.width, all.length);
  const PackedMatrix keys(all.length, all.width);
  const PackedMatrix block(kQueriesABlock, all.width);
  const Scratch scores(kQueriesABlock * all.line);
  const Scratch of_scores(kQueriesABlock * all.line);
  const Index queries = std::ssize(all.queries.positions);
  for (Index head = share.begin; head < share.end; ++head) {
    all.pack_transposed(all.keys.of(head), keys_by_feature);
    all.pack_transposed(all.values.of(head), values_by_feature);
    all.pack(all.keys.of(head), all.keys.positions, keys);
    for (Index first = 0; first < queries; first += kQueriesABlock) {
      const Index count = std::min(kQueriesABlock, queries - first);
      const Index seen = all.seen_by(first + count - 1);
      const wide::Panels<float> query = all.queries.of(head, first);
      const wide::Panels<float> upstream = with.upstream.of(head, first);
      const wide::Panels<float> output = with.outputs.of(head, first);
      const wide::Panels<float> log_sum = with.log_sums.of(head, first);
      all.score(query.data, all.queries.first(count), keys_by_feature, seen, scores.data());
      all.score(upstream.data, with.upstream.first(count), values_by_feature, seen,
                of_scores.data());
      for (Index i = 0; i < count; ++i) {
        float* const row = scores.data() + i * all.line;
        float* const of_row = of_scores.data() + i * all.line;
        const Index own = all.seen_by(first + i);
        const float expected = all.loops.dot(upstream.at(i, 0), output.at(i, 0), all.width);
        all.loops.softmax_backward(row, all.mask_of(head, first + i), own, all.scale,
                                   *log_sum.at(i, 0), expected, of_row);
        std::fill(row + own, row + seen, 0.0F);
        std::fill(of_row + own, of_row + seen, 0.0F);
      }
      all.mix_keys(of_scores.data(), count, seen, keys, with.of_queries.of(head, first));
      all.pack(upstream, with.upstream.first(count), block);
      all.mix_queries(scores.data(), count, seen, block, with.of_values.of(head));
      all.pack(query, all.queries.first(count), block);
      all.mix_queries(of_scores.data(), count, seen, block, with.of_keys.of(head));
    }
  }
}

Triple attend_backward(const at::Tensor& gradient, const at::Tensor& query, const at::Tensor& key,
                       const at::Tensor& value, const at::Tensor& output, const at::Tensor& log_sum,
                       double dropout, bool is_causal, const Maybe& mask,
                       std::optional<double> scale) {
  if (!suits_attention(query, key, value, dropout, mask) || !is_heads(gradient, query.sizes()) ||
      !is_heads(output, query.sizes()) || !is_floats(log_sum) ||
      log_sum.sizes() != query.sizes().slice(0, 3)) {
    return at::cpu::_scaled_dot_product_flash_attention_for_cpu_backward(
        gradient, query, key, value, output, log_sum, dropout, is_causal, mask, scale);
  }
  const Attention all(query, key, value, is_causal, mask, scale);
  const at::Tensor of_query = empty_by_position(query.sizes());
  const at::Tensor of_key = empty_by_position(key.sizes()).zero_();
  const at::Tensor of_value = empty_by_position(key.sizes()).zero_();
  const AttentionGradients with{Heads(gradient), Heads(output), Heads(log_sum),
                                Heads(of_query), Heads(of_key), Heads(of_value)};
  for_each_share(all.heads, [&](const Share& share) { attend_backward_in(share, all, with); });
  return {of_query, of_key, of_value};
}

}  // namespace

void add_attention(torch::Library& cpu) {
  cpu.impl("_scaled_dot_product_flash_attention_for_cpu", TORCH_FN(attend));
  cpu.impl("_scaled_dot_product_flash_attention_for_cpu_backward", TORCH_FN(attend_backward));
}

}  // namespace lockstep::kernels
