#include "engine/gpu/driver.h"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>

#include "base/os/files.h"
#include "engine/gpu/library.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VisibleGpus, names, obstacle, is_wasted)

namespace {

// As in cuda.h.
enum DriverResult : std::uint8_t { kDriverSuccess = 0, kStubLibrary = 34, kNoDevice = 100 };
constexpr int kRelaxedCapture = 2;

const RuntimeLibrary& driver() {
  static const RuntimeLibrary library("libcuda.so.1");
  return library;
}

template <typename... Arguments>
int ask_driver(const char* function, Arguments... arguments) {
  return driver().find<int(Arguments...)>(function)(arguments...);
}

std::string name_of_gpu(int index) {
  int device = 0;
  std::array<char, 256> name{};
  std::array<unsigned char, 16> uuid{};
  ask_driver("cuDeviceGet", &device, index);
  ask_driver("cuDeviceGetName", name.data(), static_cast<int>(name.size()), device);
  ask_driver("cuDeviceGetUuid_v2", uuid.data(), device);  // The older one is a whole MIG card's.
  return fmt::format("{} GPU-{:02x}", name.data(), fmt::join(uuid, ""));
}

std::string why_libtorch_finds_none() {
  if (!at::detail::getCUDAHooks().isBuilt()) {
    return "this LibTorch was built without CUDA; install lockstep with one that has it";
  }
  int version = 0;
  ask_driver("cuDriverGetVersion", &version);
  return fmt::format(
      "LibTorch cannot work with this driver for CUDA {}.{}; update the driver, or "
      "use a LibTorch for that CUDA",
      version / 1000, version % 1000 / 10);
}

VisibleGpus find_gpus_in_child() {
  std::array<int, 2> ends{};
  const pid_t child = ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot look for GPUs");
  if (child == 0) {
    try {
      write_all(ends[1], nlohmann::json(find_gpus()).dump(), "a pipe");
    } catch (...) {  // NOLINT(bugprone-empty-catch): the parent sees that no answer came.
    }
    ::_exit(0);
  }
  ::close(ends[1]);
  std::string answer;
  std::array<char, 4096> chunk{};
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(::read(ends[0], chunk.data(), chunk.size()))) > 0;) {
    answer.append(chunk.data(), size);
  }
  ::close(ends[0]);
  ::waitpid(child, nullptr, 0);
  if (answer.empty())
    return {.obstacle = "the driver failed when asked for them", .is_wasted = true};
  return nlohmann::json::parse(answer);
}

}  // namespace

VisibleGpus find_gpus() {
  if (!driver().is_open()) return {.obstacle = "NVIDIA's driver is not installed"};
  ::setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);  // As nvidia-smi and Slurm number them.
  if (const int result = ask_driver("cuInit", 0U); result != kDriverSuccess) {
    const char* text = nullptr;
    ask_driver("cuGetErrorString", result, &text);
    return {
        .obstacle = fmt::format("the driver says: {}", text == nullptr ? "unknown error" : text),
        .is_wasted = result != kNoDevice && result != kStubLibrary};
  }
  int count = 0;
  ask_driver("cuDeviceGetCount", &count);
  if (count > at::detail::getCUDAHooks().deviceCount()) {
    return {.obstacle = why_libtorch_finds_none(), .is_wasted = true};
  }
  VisibleGpus visible;
  for (int index = 0; index < count; ++index) visible.names.push_back(name_of_gpu(index));
  return visible;
}

bool has_started_gpu_driver() {
  int count = 0;
  return driver().is_open() && ask_driver("cuDeviceGetCount", &count) == kDriverSuccess;
}

VisibleGpus find_gpus_before_fork() {
  if (!driver().is_open() || has_started_gpu_driver()) return find_gpus();
  ::setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);
  static std::map<std::string, VisibleGpus> known;  // Starting the driver may take seconds.
  const char* const limit = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string key = limit == nullptr ? "all" : limit;
  if (!known.contains(key)) known[key] = find_gpus_in_child();
  return known[key];
}

void use_gpu(c10::Device device) {
  at::globalContext().lazyInitDevice(device.type());
  c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
}

void allow_queries_during_capture() {
  int mode = kRelaxedCapture;
  ask_driver("cuThreadExchangeStreamCaptureMode", &mode);
}

}  // namespace lockstep
