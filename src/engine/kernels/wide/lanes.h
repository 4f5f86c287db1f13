#pragma once
#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "engine/kernels/wide/loops.h"

// Every function of this folder is a template on the vector's type, so that the linker can never
// take the AVX-512 copy of one for the AVX2 copy.
namespace lockstep::kernels::wide {

using Lanes8 = float __attribute__((vector_size(32)));
using Lanes16 = float __attribute__((vector_size(64)));

template <typename Lanes>
inline constexpr Index kWidth = sizeof(Lanes) / sizeof(float);

/// 32-bit integers, as many as `Lanes` has.
template <typename Lanes>
using Integers = decltype(Lanes{} < Lanes{});

template <typename Lanes>
[[gnu::always_inline]] inline Lanes all(float value) {
  return value - Lanes{};
}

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

/// All of a vector's lanes. Code that is generic in this and `First` pays for masks at the end
/// only.
template <typename Lanes>
struct Whole {
  [[gnu::always_inline]] static Lanes load(const float* from) { return wide::load<Lanes>(from); }
  [[gnu::always_inline]] static void store(float* to, Lanes lanes) { wide::store(to, lanes); }
  [[gnu::always_inline]] static Lanes keep(Lanes lanes, float /*rest*/ = 0) { return lanes; }
};

/// A vector's first lanes. No memory beyond them is touched, and the others are read as zeros.
template <typename Lanes>
class First;

#ifdef __AVX512F__
template <>
class First<Lanes16> {
 public:
  [[gnu::always_inline]] explicit First(Index count)
      : mask_((1U << std::clamp<Index>(count, 0, kWidth<Lanes16>)) - 1) {}
  [[gnu::always_inline]] Lanes16 load(const float* from) const {
    return _mm512_maskz_loadu_ps(mask_, from);
  }
  [[gnu::always_inline]] void store(float* to, Lanes16 lanes) const {
    _mm512_mask_storeu_ps(to, mask_, lanes);
  }
  [[gnu::always_inline, nodiscard]] Lanes16 keep(Lanes16 lanes, float rest = 0) const {
    return _mm512_mask_blend_ps(mask_, all<Lanes16>(rest), lanes);
  }

 private:
  __mmask16 mask_;
};
#else
template <>
class First<Lanes8> {
 public:
  [[gnu::always_inline]] explicit First(Index count)
      : count_(static_cast<int>(std::clamp<Index>(count, 0, kWidth<Lanes8>))),
        mask_(Integers<Lanes8>{0, 1, 2, 3, 4, 5, 6, 7} < count_) {}
  [[gnu::always_inline]] Lanes8 load(const float* from) const {
    return _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, mask_));
  }
  // In pieces, since AMD's processors take dozens of cycles over a masked store.
  [[gnu::always_inline]] void store(float* to, Lanes8 lanes) const {
    if (count_ == kWidth<Lanes8>) return wide::store(to, lanes);
    __m128 rest = _mm256_castps256_ps128(lanes);
    if ((count_ & 4) != 0) {
      _mm_storeu_ps(to, rest);
      rest = _mm256_extractf128_ps(lanes, 1);
      to += 4;
    }
    if ((count_ & 2) != 0) {
      std::memcpy(to, &rest, 2 * sizeof(float));
      rest = _mm_movehl_ps(rest, rest);
      to += 2;
    }
    if ((count_ & 1) != 0) *to = rest[0];
  }
  [[gnu::always_inline, nodiscard]] Lanes8 keep(Lanes8 lanes, float rest = 0) const {
    return mask_ ? lanes : all<Lanes8>(rest);
  }

 private:
  int count_;
  Integers<Lanes8> mask_;
};
#endif

/// Calls `body` with the place of each vector among `count` values, and a `Whole` or a `First`.
template <typename Lanes, typename Body>
[[gnu::always_inline]] inline void over(Index count, const Body& body) {
  Index at = 0;
  for (; at + kWidth<Lanes> <= count; at += kWidth<Lanes>) body(at, Whole<Lanes>());
  if (at < count) body(at, First<Lanes>(count - at));
}

template <typename Lanes, typename Combine>
[[gnu::always_inline]] inline float across(Lanes lanes, const Combine& combine) {
  const auto low = __builtin_shufflevector(lanes, lanes, 0, 1, 2, 3);
  auto four = combine(low, __builtin_shufflevector(lanes, lanes, 4, 5, 6, 7));
  if constexpr (kWidth<Lanes> == kPanel) {
    four = combine(four, combine(__builtin_shufflevector(lanes, lanes, 8, 9, 10, 11),
                                 __builtin_shufflevector(lanes, lanes, 12, 13, 14, 15)));
  }
  four = combine(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return combine(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
}

template <typename Lanes>
[[gnu::always_inline]] inline float total(Lanes lanes) {
  return across(lanes, [](auto one, auto other) { return one + other; });
}

/// The sum of `term(at, part)` over `count` values. Several sums run at once, to hide their
/// latency.
template <typename Lanes, typename Term>
[[gnu::always_inline]] inline Lanes sum_over(Index count, const Term& term) {
  constexpr Index kStep = kWidth<Lanes>;
  Lanes even{};
  Lanes odd{};
  Index at = 0;
  for (; at + 4 * kStep <= count; at += 4 * kStep) {
    even += term(at, Whole<Lanes>()) + term(at + kStep, Whole<Lanes>());
    odd += term(at + 2 * kStep, Whole<Lanes>()) + term(at + 3 * kStep, Whole<Lanes>());
  }
  over<Lanes>(count - at, [&](Index i, auto part) { even += part.keep(term(at + i, part)); });
  return even + odd;
}

}  // namespace lockstep::kernels::wide
