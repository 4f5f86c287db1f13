#pragma once
#include <optional>

#include "engine/data/feed.h"

/// What a checkpoint holds of an epoch that is under way.
namespace lockstep {

class Group;
class MetricLog;
class Recorder;

/// Collective. The epoch's metrics and rows so far, and each rank's place in a stream.
[[nodiscard]] NamedTensors save_epoch_state(Group& group, MetricLog& log,
                                            const std::optional<StreamPlace>& place);
/// Rank 0 takes over all ranks' metrics and rows, which sum to the same bits.
void load_epoch_state(int rank, Recorder& recorder, const NamedTensors& state);
[[nodiscard]] StreamPlace saved_stream_place(const NamedTensors& state, int rank);

}  // namespace lockstep
