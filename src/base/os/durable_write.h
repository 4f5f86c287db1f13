#pragma once
#include "base/byte_stream.h"
#include "base/os/disk.h"

/// Files of any size, written in chunks through a Disk.
namespace lockstep {

struct WriteOptions {
  Access access = Access::kUmask;
  ByteSink on_chunk{};  ///< Sees each chunk once it is written.
};

/// Creates `file` and makes its bytes, though not yet its name, durable. Throws Error.
void write_streamed(Disk& disk, const Path& file, const ByteSource& source,
                    const WriteOptions& options = {});

/// After a crash at any point, `file` holds all of its old bytes or all of the new ones. A symbolic
/// link is itself replaced. Throws Error, leaving no partial file.
void replace_streamed(Disk& disk, const Path& file, const ByteSource& source,
                      const WriteOptions& options = {});

}  // namespace lockstep
