#include "timeline.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <list>
#include <thread>

namespace simulator {
namespace {

constexpr std::chrono::milliseconds kSlowKernel{50};

struct Timeline {
  std::array<Mark, static_cast<std::size_t>(kMostGpus) * kStreamsOfGpu> streams;
  Mark host;
  std::list<std::pair<Work, std::function<void()>>> awaiting_host;
  Work last_collective;
  std::string last_collective_name;
  std::string error;
};

// Never destroyed, since tensors are freed until the process has gone.
Timeline& timeline() {
  static auto& one = *new Timeline;
  return one;
}

}  // namespace

std::unique_lock<std::recursive_mutex> state_lock() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

void Mark::merge(const Mark& other) {
  std::ranges::transform(behind, other.behind, behind.begin(), std::ranges::max);
  time = std::max(time, other.time);
}

int number_of(c10::Stream stream) {
  return stream.device_index() * kStreamsOfGpu + static_cast<int>(stream.id());
}

c10::DeviceIndex& current_device() {
  thread_local c10::DeviceIndex device = 0;
  return device;
}

c10::Stream& current_stream(c10::DeviceIndex device) {
  thread_local std::array<std::optional<c10::Stream>, kMostGpus> streams;
  if (device < 0) device = current_device();
  std::optional<c10::Stream>& stream = streams.at(device);
  return stream ? *stream : stream.emplace(c10::Stream::DEFAULT, c10::Device(c10::kCUDA, device));
}

Mark end_of(int stream) {
  const auto lock = state_lock();
  Mark mark = timeline().streams.at(stream);
  mark.merge(timeline().host);
  mark.time = std::max(mark.time, std::chrono::steady_clock::now());
  return mark;
}

Work enqueue(c10::Stream stream, const std::string& kind, const std::string& name) {
  const auto lock = state_lock();
  throw_if_failed();
  Timeline& all = timeline();
  const int number = number_of(stream);
  const c10::DeviceIndex device = stream.device_index();
  Mark& end = all.streams.at(number) = end_of(number);
  const Work work{number, ++end.behind.at(number)};
  if (is_fault_due("hang", device, name)) end.time = Time::max();
  if (is_fault_due("slow", device, name)) end.time += kSlowKernel;
  if (is_fault_due("fault", device, name))
    fail_for_good("an illegal memory access was encountered");
  const bool overlaps = !end.follows(all.last_collective);
  trace(device, kind + ' ' + name + (stream.id() == 0 ? "" : " aside") +
                    (overlaps ? " during " + all.last_collective_name : ""));
  if (kind == "collective")
    std::tie(all.last_collective, all.last_collective_name) = std::pair(work, name);
  return work;
}

void make_wait(int stream, const Mark& mark) {
  const auto lock = state_lock();
  timeline().streams.at(stream).merge(mark);
}

const Mark& known_to_host() { return timeline().host; }

void wait_on_host(c10::DeviceIndex device, const Mark& mark, const std::string& reason) {
  trace(device, "wait " + reason);
  while (std::chrono::steady_clock::now() < mark.time)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const auto lock = state_lock();
  throw_if_failed();
  Timeline& all = timeline();
  all.host.merge(mark);
  for (auto entry = all.awaiting_host.begin(); entry != all.awaiting_host.end();) {
    if (!all.host.follows(entry->first)) {
      ++entry;
      continue;
    }
    const std::function<void()> action = std::move(entry->second);
    entry = all.awaiting_host.erase(entry);
    action();
  }
}

void when_known_to_host(Work work, std::function<void()> action) {
  const auto lock = state_lock();
  timeline().awaiting_host.emplace_back(work, std::move(action));
}

void fail_for_good(const std::string& error) {
  const auto lock = state_lock();
  timeline().error = error;
}

void throw_if_failed() {
  const auto lock = state_lock();
  const std::string error = start_driver() ? timeline().error : "initialization error";
  if (error.empty()) return;
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, 1, "CUDA error: " + error + '\n');
}

}  // namespace simulator
