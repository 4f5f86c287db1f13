#pragma once
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <variant>

#include "vision/images/codecs/decoder.h"

namespace lockstep::vision {

using Decoded = std::variant<Pixels, DeepPixels>;

/// Whole decoded images, by index and reduction. It fills and then stays as it is: each epoch reads
/// every image once, so replacing one would gain nothing. Thread-safe.
class Cache {
 public:
  explicit Cache(std::int64_t capacity_bytes) : room_(capacity_bytes) {}

  [[nodiscard]] std::optional<Header> header(std::int64_t index) const;

  /// The image, kept from before or made now by `decode` with `pixel_bytes` a pixel; it lives as
  /// long as the cache. Null if there is no room, or if `decode` throws BadImage: the part wanted
  /// may yet be sound.
  [[nodiscard]] const Decoded* pixels(std::int64_t index, const Header& header, int reduction,
                                      std::int64_t pixel_bytes,
                                      const std::function<Decoded()>& decode);

 private:
  struct Entry {
    Header header;
    std::map<int, Decoded> by_reduction;
  };

  mutable std::mutex mutex_;
  std::int64_t room_;
  std::unordered_map<std::int64_t, Entry> entries_;
};

}  // namespace lockstep::vision
