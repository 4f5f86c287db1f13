#pragma once
#include <lockstep/data.h>
#include <lockstep/metrics.h>

#include <cstdint>
#include <string>

#include "train/metrics/collector.h"
#include "train/metrics/metric_table.h"

namespace lockstep {

class Group;

/// What this rank has logged and collected in one pass over data.
struct PassRecord {
  MetricTable metrics;
  Collector rows;
};

/// Takes `log` and `collect` calls to the right place. Nothing here communicates unless it is
/// handed the group.
class Recorder {
 public:
  enum class Scope : std::uint8_t { kClosed, kTrainingStep, kTrainingEpoch, kEvaluation };

  explicit Recorder(int world_size) : hook_weight_(1.0 / world_size) {}

  void set_scope(Scope scope) { scope_ = scope; }
  /// The number that the step under way will have when it is finished.
  void set_step(std::int64_t step) { step_ = step; }
  /// That number in a step and its hooks, and else `finished`.
  [[nodiscard]] std::int64_t step_or(std::int64_t finished) const {
    return scope_ == Scope::kTrainingStep ? step_ : finished;
  }
  /// The samples that a step is looking at, or null, and their source. The metrics of
  /// `one_of_several` sources get a suffix.
  void set_batch(const std::vector<std::int64_t>* indices, int source = 0,
                 bool one_of_several = false);

  void log(const std::string& name, double value, const LogOptions& options);
  void log(const std::string& name, const at::Tensor& values, const LogOptions& options);
  void collect(const std::string& name, const at::Tensor& values);
  /// What was logged on a GPU stays there, so that `log` never waits. This brings it into the
  /// tables, with one copy.
  void read_pending();
  void forget_evaluation();

  /// Collective. Makes all ranks' rows of `pass` available to `collected`, until `hide_collected`.
  void show_collected(const PassRecord& pass, Group& group);
  void hide_collected() { shown_.clear(); }
  [[nodiscard]] at::Tensor collected(const std::string& name, int dataloader_idx) const;

  MetricTable steps;
  PassRecord epoch;
  PassRecord evaluation;
  bool is_replaying = false;  ///< A resume is running hooks that have run before.

 private:
  struct Destination {
    MetricTable* table;
    std::string name;
    std::int64_t step = 0;
  };
  struct Pending {
    at::Tensor numbers;
    bool is_summary;  ///< They are the sum, the least and the greatest, and not the values.
    double count;
    double weight;
    Reduce reduce;
    std::vector<Destination> destinations;
  };

  [[nodiscard]] double weight_of_one(const LogOptions& options) const;
  [[nodiscard]] std::vector<Destination> destinations(const std::string& name, double weight,
                                                      const LogOptions& options);

  double hook_weight_;  // So that a hook counts once, however many ranks run it.
  Scope scope_ = Scope::kClosed;
  std::int64_t step_ = 0;
  const std::vector<std::int64_t>* batch_ = nullptr;
  int source_ = 0;
  std::string suffix_;
  NamedTensors shown_;
  std::vector<Pending> pending_;
};

/// Collective. The table of all ranks.
[[nodiscard]] MetricTable merge_over_ranks(const MetricTable& mine, Group& group);

}  // namespace lockstep
