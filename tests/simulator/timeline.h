#pragma once
#include <c10/core/Stream.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "machine.h"

/// Work is done at once, but each stream keeps what a real one would guarantee: which work comes
/// before which, as a vector clock, and when it would be over.
namespace simulator {

inline constexpr int kStreamsOfGpu = 4;  // The first is the default one.
using Time = std::chrono::steady_clock::time_point;

/// Guards all of the simulator's state.
[[nodiscard]] std::unique_lock<std::recursive_mutex> state_lock();

/// One piece of queued work.
struct Work {
  int stream = 0;
  std::uint64_t number = 0;  ///< In its stream, from 1.
};

/// A point in a stream.
struct Mark {
  std::array<std::uint64_t, static_cast<std::size_t>(kMostGpus) * kStreamsOfGpu>
      behind{};  ///< By stream: the work before it.
  Time time{};

  [[nodiscard]] bool follows(Work work) const { return behind.at(work.stream) >= work.number; }
  void merge(const Mark& other);
};

[[nodiscard]] int number_of(c10::Stream stream);
/// The calling thread's, on that device.
[[nodiscard]] c10::Stream& current_stream(c10::DeviceIndex device);
[[nodiscard]] c10::DeviceIndex& current_device();

/// Queues a kernel, a copy or a collective. Throws what an earlier one has left behind.
Work enqueue(c10::Stream stream, const std::string& kind, const std::string& name);
[[nodiscard]] Mark end_of(int stream);
void make_wait(int stream, const Mark& mark);

/// All that the host has waited for. Read it under the lock.
[[nodiscard]] const Mark& known_to_host();
/// Call it without the lock.
void wait_on_host(c10::DeviceIndex device, const Mark& mark, const std::string& reason);
/// `action` runs once the host has waited for `work`.
void when_known_to_host(Work work, std::function<void()> action);

/// From now on, every call fails.
void fail_for_good(const std::string& error);
void throw_if_failed();

}  // namespace simulator
