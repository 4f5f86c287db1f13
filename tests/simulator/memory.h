#pragma once
#include <c10/core/Allocator.h>

#include "timeline.h"

namespace simulator {

/// Hands out addresses that the host cannot read, and reuses freed blocks stream by stream at once,
/// as PyTorch's allocator does.
[[nodiscard]] c10::Allocator& device_allocator();
[[nodiscard]] c10::Allocator& pinned_allocator();
[[nodiscard]] bool is_pinned(const void* address);

/// Where kernels find what is at that address of a GPU.
[[nodiscard]] char* contents_of(const void* address);

/// Throws unless `work` comes after all other work that has written those bytes or, if it `writes`,
/// read them. That includes work on an earlier tensor in the same block.
void note_access(const void* address, std::size_t size, Work work, bool writes,
                 const std::string& name);

/// Once freed, the block is not reused until that stream's work so far is over.
void record_stream(const void* address, c10::Stream stream);

}  // namespace simulator
