#include "engine/comm/node_memory.h"

#include <fmt/format.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <system_error>

#include "base/hash.h"

namespace lockstep {

struct alignas(4096) NodeMemory::Header {
  std::uint64_t signature;
  alignas(64) std::atomic<int> arrivals;  // Since the start, and so it wraps around.
  std::atomic<int> sleepers;
};

namespace {

using namespace std::chrono_literals;

// Not std::atomic::wait, which works only within one process.
void futex(std::atomic<int>& word, int operation, int value) {
  ::syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

constexpr int kSpinsBeforeYielding = 1000;  // Some microseconds: the time of a few system calls.

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

[[noreturn]] void fail(const char* call, int error = errno) {
  throw std::system_error(error, std::generic_category(), call);
}

}  // namespace

NodeMemory::NodeMemory(const std::string& handle, std::size_t bytes, int ranks, bool own_cores)
    : ranks_(ranks), own_cores_(own_cores) {
  const bool creates = handle.empty();
  id_ =
      creates ? ::shmget(IPC_PRIVATE, sizeof(Header) + bytes, IPC_CREAT | 0600) : std::stoi(handle);
  if (id_ < 0) fail("shmget");
  void* const memory = ::shmat(id_, nullptr, 0);
  const int error = errno;
  if (creates) ::shmctl(id_, IPC_RMID, nullptr);  // Linux still lets others attach.
  if (reinterpret_cast<std::intptr_t>(memory) == -1) fail("shmat", error);
  header_ = static_cast<Header*>(memory);
  if (creates) header_->signature = std::stoull(random_hex(8), nullptr, 16);
  if (creates || this->handle() == handle) return;
  ::shmdt(memory);  // In a container of its own, a rank may find another segment by that number.
  fail("shmat", ENOENT);
}

NodeMemory::~NodeMemory() { ::shmdt(header_); }

std::string NodeMemory::handle() const { return fmt::format("{} {}", id_, header_->signature); }

std::byte* NodeMemory::data() const { return reinterpret_cast<std::byte*>(header_ + 1); }

void NodeMemory::barrier() {
  Header& header = *header_;
  expected_ += ranks_;
  const auto all_are_in = [&](int arrivals) { return static_cast<int>(arrivals - expected_) >= 0; };
  if (header.arrivals.fetch_add(1) + 1U == expected_) {
    if (header.sleepers.load() > 0) futex(header.arrivals, FUTEX_WAKE, INT_MAX);
    return;
  }
  for (int spin = 0; own_cores_ && spin < kSpinsBeforeYielding; ++spin) {
    if (all_are_in(header.arrivals.load())) return;
    relax();
  }
  // Waking costs tens of microseconds, but a spinning rank may hold the core that its peer needs.
  const auto sleep_at = std::chrono::steady_clock::now() + (own_cores_ ? 500us : 5us);
  for (int seen = 0; !all_are_in(seen = header.arrivals.load());) {
    if (std::chrono::steady_clock::now() < sleep_at) {
      ::sched_yield();
      continue;
    }
    header.sleepers.fetch_add(1);
    futex(header.arrivals, FUTEX_WAIT, seen);
    header.sleepers.fetch_sub(1);
  }
}

}  // namespace lockstep
