#pragma once
#include <cstring>

#include "engine/kernels/wide/loops.h"

// Every function of this folder is a template on the vector's type, so that the linker can never
// take the AVX-512 copy of one for the AVX2 copy.
namespace lockstep::kernels::wide {

using Lanes8 = float __attribute__((vector_size(32)));
using Lanes16 = float __attribute__((vector_size(64)));

template <typename Lanes>
inline constexpr Index kWidth = sizeof(Lanes) / sizeof(float);

template <typename Lanes>
[[gnu::always_inline]] inline Lanes load(const float* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <typename Lanes>
[[gnu::always_inline]] inline void store(float* to, Lanes lanes) {
  std::memcpy(to, &lanes, sizeof lanes);
}

}  // namespace lockstep::kernels::wide
