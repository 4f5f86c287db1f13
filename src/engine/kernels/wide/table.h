#pragma once
#include "engine/kernels/wide/product.h"
#include "engine/kernels/wide/transpose.h"
#include "engine/kernels/wide/winograd.h"

namespace lockstep::kernels::wide {

template <typename Lanes>
consteval Loops loops_of() {
  return {.multiply = multiply<Lanes>,
          .transpose = transpose<Lanes>,
          .spread_input = spread<Lanes, InputRule<Lanes>>,
          .spread_weight = spread<Lanes, WeightRule<Lanes>>,
          .gather_output = gather<Lanes, OutputRule<Lanes>>,
          .gather_input_gradient = gather<Lanes, InputRule<Lanes>>,
          .gather_weight_gradient = gather<Lanes, WeightRule<Lanes>>,
          .spread_output_gradient = spread<Lanes, OutputRule<Lanes>>};
}

}  // namespace lockstep::kernels::wide
