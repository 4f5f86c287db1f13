#include "engine/gpu/watch.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "engine/comm/group.h"
#include "engine/gpu/driver.h"
#include "engine/torch_compat/streams.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kGpuPollInterval{200};

std::atomic<JobLink*> link_of_gpu = nullptr;
std::terminate_handler usual_terminate = nullptr;

[[noreturn]] void terminate_unless_gpu_failed() {
  try {
    if (const auto exception = std::current_exception()) std::rethrow_exception(exception);
  } catch (const c10::AcceleratorError& error) {
    if (JobLink* const link = link_of_gpu) link->fail(error.what_without_backtrace(), 1);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the usual handler describes it.
  }
  usual_terminate();
  std::abort();
}

GpuState state_of_gpu(Group& group, c10::Stream compute) {
  if (group.is_held_by_peers()) return GpuState::kWaitsForPeers;
  return compute.query() ? GpuState::kIdle : GpuState::kBusy;
}

void watch_gpu(const std::stop_token& stop, Group& group, c10::Stream compute) {
  JobLink& link = group.link();
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  try {
    use_gpu(compute.device());
    allow_queries_during_capture();
    while (!stop.stop_requested()) {
      const std::uint64_t progress = link.progress();
      stopped.wait_for(lock, stop, kGpuPollInterval, [] { return false; });
      if (link.progress() == progress) link.set_gpu_state(state_of_gpu(group, compute), progress);
    }
  } catch (const c10::Error& error) {
    link.fail(error.what_without_backtrace(), 1);
  }
}

}  // namespace

GpuWatch::GpuWatch(Group& group, c10::Device device)
    : outer_(link_of_gpu.exchange(&group.link())),
      thread_(watch_gpu, std::ref(group), torch_compat::current_stream(device)) {
  if (std::get_terminate() == terminate_unless_gpu_failed) return;
  usual_terminate = std::set_terminate(terminate_unless_gpu_failed);
}

GpuWatch::~GpuWatch() { link_of_gpu = outer_; }

}  // namespace lockstep
