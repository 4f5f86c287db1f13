#pragma once
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/hash.h"

namespace lockstep::testing {

/// Makes a few edits of the kinds that damage does, and of the kinds that make numbers extreme.
inline std::string mutated(std::string bytes, std::uint64_t seed) {
  const auto below = [&](std::size_t bound) {
    seed = derive_seed({static_cast<std::int64_t>(seed >> 1U)});
    return seed % bound;
  };
  for (std::size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = below(bytes.size());
    const std::size_t length = 1 + below(8);
    switch (below(8)) {
      case 0:
        bytes.resize(at);
        break;
      case 1:
        bytes.erase(at, length);
        break;
      case 2:
        bytes.insert(at, bytes.substr(below(bytes.size()), length));
        break;
      case 3:
        bytes.insert(at, 2 * length, '9');
        break;
      case 4:
        bytes.replace(at, length, length, '\xff');
        break;
      case 5:
        bytes.replace(at, length, length, '\0');
        break;
      case 6:
        bytes[at] = bytes[below(bytes.size())];
        break;
      default:
        bytes[at] = static_cast<char>(below(256));
    }
  }
  return bytes;
}

/// Hands `read` seeded mutations of `original`, which it must accept. Each is in a buffer of its
/// exact size, so that the sanitizer sees a read past its end. Returns how many `read` refused,
/// which it may do only with a `Refusal`.
template <typename Refusal>
int count_refusals(const std::string& original, const std::function<void(std::string_view)>& read,
                   int mutations = 2000) {
  read(original);
  int refused = 0;
  for (int i = 0; i < mutations && !::testing::Test::HasFailure(); ++i) {
    SCOPED_TRACE(i);
    const std::string text = mutated(original, derive_seed({i}));
    const std::vector<char> bytes(text.begin(), text.end());
    try {
      read({bytes.data(), bytes.size()});
    } catch (const Refusal&) {
      ++refused;
    }
  }
  return refused;
}

}  // namespace lockstep::testing
