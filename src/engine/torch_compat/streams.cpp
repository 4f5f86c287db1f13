#include "engine/torch_compat/streams.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace lockstep::torch_compat {

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

c10::Stream side_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

}  // namespace lockstep::torch_compat
