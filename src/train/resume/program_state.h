#pragma once
#include "engine/data/feed.h"
#include "train/resume/checkpointer.h"

namespace lockstep {

/// The parts of a checkpoint's state file that are not the Trainer's own position.

/// What on_save_checkpoint gives, under "module/" and "callback/CLASS/N/".
[[nodiscard]] NamedTensors save_hook_state(detail::Context& context);
/// That and `model`; as copies on rank 0, and empty elsewhere.
[[nodiscard]] Snapshot copy_model_and_hook_state(detail::Context& context, NamedTensors model);
/// Sets the module's tensors and calls on_load_checkpoint. Throws UsageError if they do not fit.
void load_model_and_hook_state(detail::Context& context, const Snapshot& snapshot);

/// Which parameters are frozen and which submodules are in eval mode, as hooks have left them.
[[nodiscard]] NamedTensors save_modes(const Module& module);
void load_modes(Module& module, const NamedTensors& state);

/// Collective. The epoch's metrics and rows so far, and each rank's place in a stream.
[[nodiscard]] NamedTensors save_epoch_state(detail::Context& context,
                                            const std::optional<StreamPlace>& place);
/// Rank 0 takes over all ranks' metrics and rows, which sum to the same bits.
void load_epoch_state(detail::Context& context, const NamedTensors& state);
[[nodiscard]] StreamPlace saved_stream_place(const NamedTensors& state, int rank);

/// Collective. Loads --init-weights in the Trainer's first call, and gives all ranks rank 0's
/// tensors.
void start_from_rank_0(detail::Context& context);

/// Collective. Throws UsageError, naming the ranks and what each has, unless all have the same.
void check_same_on_all_ranks(detail::Context& context, const std::string& what,
                             const std::string& mine);

/// As "60000 samples (content 1f0c2a)".
[[nodiscard]] std::string describe_sources(const Sources& data);

}  // namespace lockstep
