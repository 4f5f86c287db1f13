#include "train/resume/epoch_state.h"

#include <fmt/format.h>
#include <lockstep/state.h>

#include "train/metrics/metric_log.h"
#include "train/resume/tensor_io.h"

namespace lockstep {

NamedTensors save_epoch_state(Group& group, MetricLog& log,
                              const std::optional<StreamPlace>& place) {
  Recorder& recorder = log.recorder();
  State state;
  state.set("metrics/steps", log.merged(recorder.steps).encode());
  state.set("metrics/epoch", log.merged(recorder.epoch.metrics).encode());
  NamedTensors all = state.tensors();
  add_with_prefix(all, "collected/", recorder.epoch.rows.gather(group));
  if (!place) return all;

  State mine;
  mine.set("samples", place->samples);
  if (place->position) mine.set("position", *place->position);
  const auto ranks = all_gather_tensors(group, "saving a checkpoint", mine.tensors());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    add_with_prefix(all, fmt::format("stream/{}/", rank), ranks[rank]);
  }
  return all;
}

void load_epoch_state(int rank, Recorder& recorder, const NamedTensors& state) {
  recorder.read_pending();
  recorder.steps.clear();
  recorder.epoch = {};
  if (rank != 0) return;
  const State metrics(with_prefix(state, "metrics/"));
  recorder.steps = MetricTable::decode(metrics.text("steps"));
  recorder.epoch.metrics = MetricTable::decode(metrics.text("epoch"));
  recorder.epoch.rows.add_all(with_prefix(state, "collected/"));
}

StreamPlace saved_stream_place(const NamedTensors& state, int rank) {
  const State mine(with_prefix(state, fmt::format("stream/{}/", rank)));
  if (!mine.contains("samples")) return {};
  return {mine.integer("samples"),
          mine.contains("position") ? std::optional(mine.text("position")) : std::nullopt};
}

}  // namespace lockstep
