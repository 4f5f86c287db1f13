#pragma once
#include <c10/core/Stream.h>

namespace lockstep::torch_compat {

// For any kind of device, without that kind's own headers.

/// The stream on which this thread's operators run.
[[nodiscard]] c10::Stream current_stream(c10::Device device);
/// One for work that is to overlap theirs.
[[nodiscard]] c10::Stream side_stream(c10::Device device);

}  // namespace lockstep::torch_compat
