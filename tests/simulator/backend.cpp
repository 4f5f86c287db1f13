// What LibTorch asks of its CUDA library, other than operators: devices, streams, events,
// generators.
#include "backend.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <map>

#include "memory.h"

namespace simulator {
namespace {

c10::DeviceIndex gpu_count() { return static_cast<c10::DeviceIndex>(visible_gpus().size()); }

struct Event {
  Mark mark;
  c10::DeviceIndex device = 0;
};
Event& event_at(void* address) { return *static_cast<Event*>(address); }

bool has_passed(const Mark& mark) {
  throw_if_failed();
  return mark.time <= std::chrono::steady_clock::now();
}

// A query never counts as a wait, since a real GPU might have answered no.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return c10::kCUDA; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return gpu_count(); }
  [[nodiscard]] c10::Device getDevice() const override { return {c10::kCUDA, current_device()}; }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() == current_device() || device.index() < gpu_count(),
                "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_device() = device.index();
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return current_stream(device.index());
  }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, getStream(device).device());
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device,
                                                    bool is_urgent) const override {
    return c10::Stream(c10::Stream::UNSAFE, getStream(device).device(), is_urgent ? 1 : 2);
  }
  [[nodiscard]] c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return c10::Stream(c10::Stream::UNSAFE, getStream(device).device(), 3);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    return std::exchange(current_stream(stream.device_index()), stream);
  }
  [[nodiscard]] bool queryStream(const c10::Stream& stream) const override {
    return has_passed(end_of(number_of(stream)));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    const Mark end = end_of(number_of(stream));
    wait_on_host(stream.device_index(), end, "stream");
  }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    device = current_stream(device).device_index();
    Mark end;
    for (int id = 0; id < kStreamsOfGpu; ++id) end.merge(end_of(device * kStreamsOfGpu + id));
    wait_on_host(device, end, "device");
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_stream(data.get(), stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    const auto lock = state_lock();
    throw_if_failed();
    if (*event == nullptr) *event = new Event;
    event_at(*event) = {end_of(number_of(stream)), stream.device_index()};
  }
  void block(void* event, const c10::Stream& stream) const override {
    const char* const which = stream.id() == 0 ? "wait_of_default_stream" : "wait_of_side_stream";
    if (event == nullptr || is_fault_due("skip", stream.device_index(), which)) return;
    make_wait(number_of(stream), event_at(event).mark);
  }
  bool queryEvent(void* event) const override {
    const auto lock = state_lock();
    return event == nullptr || has_passed(event_at(event).mark);
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) wait_on_host(event_at(event).device, event_at(event).mark, "event");
  }
  double elapsedTime(void* from, void* to, c10::DeviceIndex /*device*/) const override {
    TORCH_CHECK(queryEvent(from) && queryEvent(to), "Both events must be completed");
    return std::chrono::duration<double, std::milli>(event_at(to).mark.time -
                                                     event_at(from).mark.time)
        .count();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
};

/// Gives other numbers than the CPU's does for the same seed.
struct GpuGenerator final : c10::GeneratorImpl {
  static constexpr std::uint64_t kSalt = 0x5bd1e995;

  explicit GpuGenerator(c10::DeviceIndex device)
      : GeneratorImpl({c10::kCUDA, device}, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}
  void set_current_seed(std::uint64_t seed) override { numbers.set_current_seed(seed ^ kSalt); }
  [[nodiscard]] std::uint64_t current_seed() const override {
    return numbers.current_seed() ^ kSalt;
  }
  std::uint64_t seed() override { return numbers.seed() ^ kSalt; }
  void set_offset(std::uint64_t offset) override { numbers.set_offset(offset); }
  [[nodiscard]] std::uint64_t get_offset() const override { return numbers.get_offset(); }
  void set_state(const c10::TensorImpl& state) override {
    numbers.unsafeGetGeneratorImpl()->set_state(state);
  }
  [[nodiscard]] c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return numbers.unsafeGetGeneratorImpl()->get_state();
  }
  [[nodiscard]] GpuGenerator* clone_impl() const override {
    auto* const copy = new GpuGenerator(device().index());
    copy->numbers = numbers.clone();
    return copy;
  }

  at::Generator numbers = at::detail::createCPUGenerator(kSalt);
};

struct Hooks final : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs /*none*/) {}
  void init() const override {}
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return hasCUDA(); }
  [[nodiscard]] bool hasCUDA() const override { return gpu_count() > 0; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const override { return gpu_count(); }
  [[nodiscard]] int getNumGPUs() const override { return gpu_count(); }
  [[nodiscard]] c10::DeviceIndex getCurrentDevice() const override {
    return simulator::current_device();
  }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  [[nodiscard]] std::string showConfig() const override { return "  - simulated GPUs\n"; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return &pinned_allocator();
  }
  [[nodiscard]] c10::Allocator* getCUDADeviceAllocator() const override {
    return &device_allocator();
  }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  [[nodiscard]] at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return at::make_generator<GpuGenerator>(current_stream(device).device_index());
  }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    static auto& generators = *new std::map<int, at::Generator>;
    const auto lock = state_lock();
    at::Generator& generator = generators[current_stream(device).device_index()];
    if (!generator.defined()) generator = getNewGenerator(device);
    return generator;
  }
};

}  // namespace

at::Generator numbers_of(const std::optional<at::Generator>& given, c10::DeviceIndex device) {
  const at::Generator& generator =
      given ? *given : at::detail::getCUDAHooks().getDefaultGenerator(device);
  TORCH_CHECK(generator.device().is_cuda(),
              "Expected a 'cuda' device type for generator but found 'cpu'");
  return generator.get<GpuGenerator>()->numbers;
}

[[gnu::constructor]] static void take_the_place_of_cuda() {
  c10::impl::registerDeviceGuard(c10::kCUDA, new Guard);
  c10::SetAllocator(c10::kCUDA, &device_allocator());
  at::CUDAHooksRegistry()->Register(
      "CUDAHooks", [](at::CUDAHooksArgs none) { return std::make_unique<Hooks>(none); });
}

}  // namespace simulator

/// A cudaStream_t is the address of a stream.
extern "C" std::int32_t aoti_torch_get_current_cuda_stream(std::int32_t device, void** stream) {
  *stream = new c10::Stream(simulator::current_stream(static_cast<c10::DeviceIndex>(device)));
  return 0;
}

// For sitecustomize.py.
extern "C" void simulated_gpu_seed(std::uint64_t seed) {
  for (c10::DeviceIndex device = 0; device < simulator::gpu_count(); ++device) {
    at::Generator(at::detail::getCUDAHooks().getDefaultGenerator(device)).set_current_seed(seed);
  }
}
extern "C" int simulated_gpu_count() { return simulator::gpu_count(); }
