#pragma once
#include "engine/kernels/wide/exponentials.h"
#include "engine/kernels/wide/norms.h"
#include "engine/kernels/wide/packing.h"
#include "engine/kernels/wide/pooling.h"
#include "engine/kernels/wide/product.h"
#include "engine/kernels/wide/winograd.h"

namespace lockstep::kernels::wide {

template <typename Lanes>
consteval Loops loops_of() {
  return {.multiply = multiply<Lanes>,
          .pack = pack<Lanes>,
          .transpose_in = transpose<Lanes, true>,
          .transpose_out = transpose<Lanes, false>,
          .pack_left = pack_left<Lanes>,
          .multiply_channels = multiply_channels<Lanes>,
          .spread_input = spread<Lanes, InputRule<Lanes>>,
          .spread_weight = spread<Lanes, WeightRule<Lanes>>,
          .gather_output = gather<Lanes, OutputRule<Lanes>>,
          .gather_weight_gradient = gather<Lanes, WeightRule<Lanes>>,
          .spread_output_gradient = spread<Lanes, OutputRule<Lanes>>,
          .max_pool = max_pool<Lanes>,
          .widen = widen<Lanes>,
          .dot = dot<Lanes>,
          .moments = moments<Lanes>,
          .gradient_sums = gradient_sums<Lanes>,
          .rescale = rescale<Lanes>,
          .add_runs = add_runs<Lanes>,
          .normalize_row = normalize_row<Lanes>,
          .normalize_row_backward = normalize_row_backward<Lanes>,
          .softmax = softmax<Lanes>,
          .softmax_backward = softmax_backward<Lanes>,
          .gelu = gelu<Lanes>};
}

}  // namespace lockstep::kernels::wide
