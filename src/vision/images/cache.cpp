#include "vision/images/cache.h"

namespace lockstep::vision {
namespace {

constexpr std::int64_t kBookkeepingBytes = 256;

}  // namespace

std::optional<Header> Cache::header(std::int64_t index) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(index);
  if (entry == entries_.end()) return std::nullopt;
  return entry->second.header;
}

const Decoded* Cache::pixels(std::int64_t index, const Header& header, int reduction,
                             std::int64_t pixel_bytes, const std::function<Decoded()>& decode) {
  const Size size = reduced(header.size, reduction);
  const std::int64_t cost = pixel_bytes * size.width * size.height + kBookkeepingBytes;
  std::unique_lock lock(mutex_);
  if (const auto entry = entries_.find(index); entry != entries_.end()) {
    const auto& kept = entry->second.by_reduction;
    if (const auto found = kept.find(reduction); found != kept.end()) return &found->second;
  }
  if (cost > room_) return nullptr;
  room_ -= cost;
  lock.unlock();
  std::optional<Decoded> decoded;
  try {
    decoded = decode();
  } catch (const BadImage&) {
    lock.lock();
    room_ += cost;
    return nullptr;
  }
  lock.lock();
  Entry& entry = entries_.try_emplace(index, Entry{header}).first->second;
  const auto [kept, is_new] = entry.by_reduction.try_emplace(reduction, std::move(*decoded));
  if (!is_new) room_ += cost;  // Another thread was quicker.
  return &kept->second;
}

}  // namespace lockstep::vision
