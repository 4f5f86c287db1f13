#pragma once
#include <functional>
#include <memory>
#include <string>

#include "base/os/files.h"
#include "run/io/bytes.h"
#include "run/weights/host_tensor.h"

namespace lockstep {

/// The bytes of a safetensors file. Equal contents give equal bytes. Throws UsageError for a tensor
/// whose bytes do not fit its shape, or a name that the format cannot hold.
[[nodiscard]] std::string encode_safetensors(const TensorFile& file);

/// The same bytes, piece by piece.
void stream_safetensors(const TensorFile& file, const ByteSink& sink);

/// The tensors are views of `bytes`, which they keep alive. Throws UsageError, naming `origin`,
/// for anything that the format forbids.
[[nodiscard]] TensorFile decode_safetensors(std::shared_ptr<const std::string> bytes,
                                            const std::string& origin);

/// Reads the header alone; empty for a file of another kind. Throws UsageError.
[[nodiscard]] std::map<std::string, std::string> read_safetensors_metadata(const Path& path);

/// Replaces `path` atomically and durably, with no second copy in memory. `on_progress` is called
/// after each chunk. Throws Error, leaving no partial file.
void write_safetensors(const Path& path, const TensorFile& file,
                       const std::function<void()>& on_progress = {});

/// SHA-256 of the tensors' bytes alone, concatenated in name order.
[[nodiscard]] std::string weights_sha256(const HostTensors& tensors);

}  // namespace lockstep
