#pragma once
#include "run/io/bytes.h"
#include "run/weights/weights.h"

/// Files of Python's torch.save, with neither Python nor LibTorch.
namespace lockstep {

/// Finds the state dict in a torch.save archive, and runs nothing. Throws UsageError.
[[nodiscard]] Weights read_torch_file(const Path& file);

/// A state dict that torch.load reads with weights_only=True. Throws UsageError for a dtype that
/// PyTorch lacks.
void stream_state_dict(const HostTensors& tensors, const ByteSink& sink);

/// The same, within what Lightning's load_from_checkpoint needs.
void stream_lightning_checkpoint(const Weights& weights, const ByteSink& sink);

}  // namespace lockstep
