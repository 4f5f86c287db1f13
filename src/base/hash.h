#pragma once
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace lockstep {

/// Incremental SHA-256.
class Sha256 {
 public:
  Sha256();
  void update(std::string_view bytes);
  /// The digest in lower-case hexadecimal. Call once.
  [[nodiscard]] std::string hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

[[nodiscard]] std::string sha256_hex(std::string_view bytes);

[[nodiscard]] std::string base64(std::string_view bytes);

/// SplitMix64's finaliser: a bijection that spreads each input bit over the output.
[[nodiscard]] constexpr std::uint64_t mix_bits(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

/// One seed from several numbers. Stored runs depend on these values: they must never change.
[[nodiscard]] constexpr std::uint64_t derive_seed(std::initializer_list<std::int64_t> parts) {
  std::uint64_t state = 0;
  for (const std::int64_t part : parts) {
    state = mix_bits(state + 0x9e3779b97f4a7c15U) ^ static_cast<std::uint64_t>(part);
  }
  return mix_bits(state);
}

/// `bytes` random bytes from the system, in hexadecimal.
[[nodiscard]] std::string random_hex(int bytes);

}  // namespace lockstep
