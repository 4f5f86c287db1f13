#include "train/metrics/metric_log.h"

#include "engine/comm/group.h"
#include "run/directory/run_directory.h"

namespace lockstep {

MetricLog::MetricLog(Group& group, RunDirectory& run)
    : group_(group), run_(run), recorder_(group.size()) {}

MetricTable MetricLog::merged(const MetricTable& table) {
  recorder_.read_pending();
  return merge_over_ranks(table, group_);
}

void MetricLog::publish(const Metrics& values, bool to_loggers) {
  latest_.post(values);
  Metrics recorded = values;
  for (const auto& entry : kept_) recorded.erase(entry.first);
  run_.record(recorded, to_loggers);
}

void MetricLog::publish_step(std::int64_t step, bool to_loggers) {
  const MetricTable table = merged(recorder_.steps);
  const Metrics fresh = latest_.fresh;
  publish(table.values(), false);
  latest_.fresh = fresh;
  publish(table.values(step), to_loggers);
}

void MetricLog::publish_epoch(const std::function<void()>& end_hook) {
  recorder_.show_collected(recorder_.epoch, group_);
  latest_.post(merged(recorder_.epoch.metrics).values());  // For the hook to build on.
  recorder_.set_scope(Recorder::Scope::kTrainingEpoch);
  end_hook();
  recorder_.set_scope(Recorder::Scope::kClosed);
  publish(merged(recorder_.epoch.metrics).values());
  recorder_.hide_collected();
  recorder_.epoch = {};
}

void MetricLog::end_call() {
  recorder_ = Recorder(group_.size());
  kept_.clear();
}

}  // namespace lockstep
