#include "memory.h"

#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Exception.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <set>

namespace simulator {
namespace {

constexpr std::size_t kCapacity = std::size_t{16} << 30U;
constexpr std::size_t kLeastBlock = 512;
constexpr int kPoison = 0xff;  // NaN, in every floating type.

struct Access {
  const char* begin;
  const char* end;
  Work work;
  bool writes;
  std::string name;
};

struct Block {
  std::size_t size = 0;
  int stream = 0;
  bool is_free = false;
  std::set<int> recorded_streams{};
  std::vector<Access> accesses{};
};

struct Memory {
  // The first half is what tensors point into, and the second holds their contents.
  char* base = static_cast<char*>(::mmap(nullptr, 2 * kCapacity, PROT_NONE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used = 0;
  std::map<char*, Block, std::less<>> blocks;
  std::map<std::pair<int, std::size_t>, std::vector<char*>> free;  // By stream and size.
  std::map<const char*, std::size_t> pinned;

  Memory() { TORCH_CHECK(::mprotect(base + kCapacity, kCapacity, PROT_READ | PROT_WRITE) == 0); }
};

Memory& memory() {
  static auto& one = *new Memory;
  return one;
}

Block& block_at(const void* address, std::size_t size, const std::string& user) {
  const auto* const first = static_cast<const char*>(address);
  auto& blocks = memory().blocks;
  const auto after = blocks.upper_bound(first);
  const auto entry = after == blocks.begin() ? blocks.end() : std::prev(after);
  const bool is_inside = entry != blocks.end() && !entry->second.is_free &&
                         first + size <= entry->first + entry->second.size;
  TORCH_CHECK(is_inside, "simulated GPU: ", user, " was given memory that is freed, or no GPU's");
  return entry->second;
}

void free_block(void* address) {
  const auto lock = state_lock();
  Block& block = block_at(address, 0, "free");
  // PyTorch records an event here, and so throws from a destructor after a fault.
  if (!block.recorded_streams.empty()) throw_if_failed();
  for (const int stream : block.recorded_streams) {
    std::erase_if(block.accesses,
                  [end = end_of(stream)](const Access& one) { return end.follows(one.work); });
  }
  block.recorded_streams.clear();
  block.is_free = true;
  memory().free[{block.stream, block.size}].push_back(static_cast<char*>(address));
}

struct DeviceAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Stream stream = current_stream(-1);
    if (bytes == 0) return {nullptr, stream.device()};
    const auto lock = state_lock();
    Memory& all = memory();
    const std::size_t size = std::bit_ceil(std::max(bytes, kLeastBlock));
    std::vector<char*>& free = all.free[{number_of(stream), size}];
    if (free.empty()) {
      TORCH_CHECK_WITH(OutOfMemoryError, size <= kCapacity - all.used,
                       "CUDA out of memory. Tried to allocate ", bytes, " bytes.");
      all.blocks[free.emplace_back(all.base + all.used)] = {.size = size,
                                                            .stream = number_of(stream)};
      all.used += size;
    }
    char* const address = free.back();
    free.pop_back();
    all.blocks[address].is_free = false;
    std::memset(contents_of(address), kPoison, bytes);
    return {address, address, free_block, stream.device()};
  }
  void copy_data(void* to, const void* from, std::size_t size) const override {
    std::memcpy(contents_of(to), contents_of(from), size);
  }
};

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    char* const address = static_cast<char*>(c10::alloc_cpu(std::max<std::size_t>(bytes, 1)));
    const auto lock = state_lock();
    memory().pinned[address] = bytes;
    const auto release = [](void* freed) {
      const auto held = state_lock();
      memory().pinned.erase(static_cast<char*>(freed));
      c10::free_cpu(freed);
    };
    return {address, address, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }
};

}  // namespace

c10::Allocator& device_allocator() {
  static auto& one = *new DeviceAllocator;
  return one;
}

c10::Allocator& pinned_allocator() {
  static auto& one = *new PinnedAllocator;
  return one;
}

bool is_pinned(const void* address) {
  const auto lock = state_lock();
  const auto* const byte = static_cast<const char*>(address);
  const auto after = memory().pinned.upper_bound(byte);
  if (after == memory().pinned.begin()) return false;
  return byte < std::prev(after)->first + std::prev(after)->second;
}

char* contents_of(const void* address) {
  if (address == nullptr) return nullptr;
  return memory().base + kCapacity + (static_cast<const char*>(address) - memory().base);
}

void note_access(const void* address, std::size_t size, Work work, bool writes,
                 const std::string& name) {
  if (size == 0) return;
  const auto lock = state_lock();
  const auto* const begin = static_cast<const char*>(address);
  const char* const end = begin + size;
  Block& block = block_at(address, size, name);
  TORCH_CHECK(block.stream / kStreamsOfGpu == work.stream / kStreamsOfGpu, "simulated GPU: ", name,
              " was given another GPU's memory");
  const Mark now = end_of(work.stream);
  for (const Access& earlier : block.accesses) {
    const bool conflicts = earlier.begin < end && begin < earlier.end && (writes || earlier.writes);
    TORCH_CHECK(!conflicts || now.follows(earlier.work), "simulated GPU: a race: ", name,
                writes ? " writes" : " reads", " memory that ", earlier.name,
                " on another stream may still be ", earlier.writes ? "writing" : "reading");
  }
  std::erase_if(block.accesses, [&](const Access& one) {
    const bool is_replaced = one.work.stream == work.stream && begin <= one.begin &&
                             one.end <= end && (writes || !one.writes);
    return is_replaced || known_to_host().follows(one.work);
  });
  block.accesses.push_back({begin, end, work, writes, name});
}

void record_stream(const void* address, c10::Stream stream) {
  if (address == nullptr || is_fault_due("skip", stream.device_index(), "record_stream")) return;
  const auto lock = state_lock();
  Block& block = block_at(address, 0, "record_stream");
  if (block.stream != number_of(stream)) block.recorded_streams.insert(number_of(stream));
}

}  // namespace simulator
