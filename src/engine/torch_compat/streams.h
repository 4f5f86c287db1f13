#pragma once
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

namespace lockstep::torch_compat {

// For any kind of device, without that kind's own headers.

/// The stream on which this thread's operators run.
[[nodiscard]] c10::Stream current_stream(c10::Device device);
/// One for work that is to overlap theirs.
[[nodiscard]] c10::Stream side_stream(c10::Device device, bool is_urgent = false);

/// A CUDA stream's cudaStream_t.
[[nodiscard]] void* cuda_handle_of(c10::Stream stream);

}  // namespace lockstep::torch_compat
