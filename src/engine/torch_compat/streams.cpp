#include "engine/torch_compat/streams.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "engine/gpu/library.h"

namespace lockstep::torch_compat {

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

c10::Stream side_stream(c10::Device device, bool is_urgent) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, is_urgent);
}

// Through LibTorch's stable C interface, since 2.10 has no Stream::native_handle.
void* cuda_handle_of(c10::Stream stream) {
  const c10::StreamGuard guard(stream);
  void* handle = nullptr;
  const auto get =
      RuntimeLibrary("libtorch_cuda.so")
          .find<std::int32_t(std::int32_t, void**)>("aoti_torch_get_current_cuda_stream");
  if (get(stream.device_index(), &handle) != 0) throw std::runtime_error("LibTorch gave no stream");
  return handle;
}

}  // namespace lockstep::torch_compat
