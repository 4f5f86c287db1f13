#pragma once
#include <lockstep/limits.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "engine/data/batching.h"
#include "options/strategy.h"
#include "run/checkpoints/retention_policy.h"

/// A Trainer's options, resolved once and typed. Each part of the loops gets only its own.
namespace lockstep {

enum class Precision : std::uint8_t { kFloat32, kBfloat16, kFloat16 };

struct Clipping {
  enum class By : std::uint8_t { kNorm, kValue } by = By::kNorm;
  double limit = 0;
};

struct StepPlan {
  Precision precision = Precision::kFloat32;
  std::optional<Clipping> clipping{};
  Shards shards = Shards::kNothing;
  bool deterministic = false;
  bool compresses_gradients = false;
  bool syncs_batch_norm = false;
  // For guest models.
  bool keeps_gradients = false;     ///< As in Layout.
  bool tolerates_overflow = false;  ///< It deals with losses and gradients that are not finite.
};

/// When a run validates, saves and ends. An interval of 0 is never.
struct Limits {
  std::optional<std::int64_t> max_epochs{};  ///< Unset: no limit.
  std::optional<std::int64_t> max_steps{};
  std::int64_t min_epochs = 0;
  std::int64_t min_steps = 0;
  BatchLimit train_batches = 1.0;
  bool drops_last = false;
  BatchLimit val_check_interval = 1.0;
  std::int64_t check_val_every_n_epoch = 1;  ///< 0: the interval counts across epochs.
  std::int64_t checkpoint_every_n_steps = 0;
  std::int64_t checkpoint_every_n_epochs = 1;
};

struct CheckpointPlan {
  bool enabled = true;
  std::optional<Seconds> interval = Seconds(0);  ///< 0: never by the clock. Unset: by their cost.
  Retention retention{.monitor = "val_loss"};
  bool needs_monitor = false;  ///< The user named it, so it is an error that nothing logs it.
  bool at_end = true;
  /// Whether a validation may be cut short, and so needs the state from before it to be kept.
  bool within_validation = true;
};

struct LoaderPlan {
  int workers = 0;
  int prefetch_factor = 2;
};

struct EvaluationPlan {
  Precision precision = Precision::kFloat32;
  LoaderPlan loaders{};
  BatchLimit validation_batches = 1.0;
  BatchLimit test_batches = 1.0;
  BatchLimit prediction_batches = 1.0;
  std::int64_t sanity_batches = 0;  ///< -1: all.
  bool is_interruptible = true;
};

enum class Profiling : std::uint8_t { kNone, kPhases, kOperators };

struct FitPlan {
  Limits limits{};
  BatchRequest batches{};
  bool shuffle = true;
  bool repeats_order = false;
  LoaderPlan loaders{};
  StepPlan step{};
  CheckpointPlan checkpoints{};
  std::set<std::string> accepted_changes{};  ///< As --accept-change names them.
  std::int64_t log_every_n_steps = 50;
  bool logs_short_runs_whole = false;  ///< Or they would have too few points for a curve.
  bool shows_summary = false;
  bool is_elastic = false;  ///< It may have to go on with other ranks.
  Profiling profiling = Profiling::kNone;
};

}  // namespace lockstep
