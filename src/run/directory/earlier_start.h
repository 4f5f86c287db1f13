#pragma once
#include "base/os/files.h"
#include "options/inheritance.h"

namespace lockstep {

/// How the run in `run_dir` was set up when it last started. If it has no checkpoint: what shaped
/// the training of `ckpt_path`, or else the seed alone. Passes over what cannot be read, which
/// whoever starts from it will report.
[[nodiscard]] RecordedSettings read_earlier_start(const Path& run_dir, const Path& ckpt_path);

}  // namespace lockstep
