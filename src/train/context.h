#pragma once
#include <lockstep/callbacks.h>
#include <lockstep/logger.h>
#include <lockstep/options.h>

#include <memory>
#include <optional>
#include <vector>

#include "engine/data/feed.h"
#include "run/terminal/progress.h"
#include "train/metrics/latest_metrics.h"
#include "train/metrics/recorder.h"
#include "train/runtime/requests.h"
#include "train/runtime/session.h"
#include "train/step/batch_gather.h"

namespace lockstep {
class Profiler;
class TrainingStep;
}  // namespace lockstep

namespace lockstep::detail {

/// A hook, with what a failure in it is reported as and what seeds its random numbers.
struct Hook {
  void (Hooks::*function)();
  const char* name;
};
#define LOCKSTEP_HOOK(name) (::lockstep::detail::Hook{&::lockstep::Hooks::name, #name})

/// What one Trainer's loops share with each other and with the program's hooks.
struct Context {
  Context(Trainer& owner, const TrainerOptions& given, const Flags& flags);

  /// Lets a module and the callbacks reach this context while it lives.
  class Attachment {
   public:
    Attachment(Context& context, Module& module);
    Attachment(const Attachment&) = delete;
    Attachment& operator=(const Attachment&) = delete;
    ~Attachment();

   private:
    Context& context_;
  };

  /// Tells the watchdog what this rank is doing. That counts as progress.
  void enter(const char* phase, bool timed = true);
  /// Counts the time from now on as `phase`'s, without telling the watchdog.
  void time_as(const char* phase);
  /// The callbacks', then the module's, with the global generator seeded from the position.
  void call(const Hook& hook) { call(hook, position.step); }
  /// For the hooks that a resume repeats, and that must then draw the same numbers.
  void call(const Hook& hook, std::int64_t moment);
  /// Makes merged values the latest and, if `to_logger`, logs them at the current step.
  void publish(const Metrics& values, bool to_logger = true);
  [[nodiscard]] FeedOptions feed_options(const Batching& batching) const;
  /// Collective. One of the recorder's tables, merged over all ranks.
  [[nodiscard]] MetricTable merged(const MetricTable& table);

  Trainer& trainer;
  TrainerOptions options;
  Settings settings;
  Session& session;
  Group& group;
  c10::Device device;
  CollectiveScheduler collective_scheduler;
  std::optional<BatchGather> batch_gather;  ///< Under dp and ddp2.
  RunDirectory& run;
  std::int64_t seed;
  std::optional<ProgressBar> progress;  ///< On rank 0, unless turned off.
  std::vector<std::shared_ptr<Callback>> callbacks;
  std::vector<std::shared_ptr<Logger>> loggers;
  Requests requests;
  Recorder recorder;
  LatestMetrics scores;
  Position position;
  std::int64_t calls_finished = 0;  ///< Of fit, validate, test and predict.
  bool has_fitted = false;
  bool took_a_step = false;

  // Set only while they apply.
  Module* module = nullptr;
  std::vector<Hooks*> hook_targets;
  TrainingStep* step = nullptr;
  Profiler* profiler = nullptr;
  Metrics settled;  ///< The fit's own results, which evaluating other weights must not overwrite.
  bool sanity_checking = false;
  bool step_under_way = false;

 private:
  const char* phase_ = "start-up";
};

}  // namespace lockstep::detail
