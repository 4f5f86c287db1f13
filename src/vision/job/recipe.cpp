#include "vision/job/recipe.h"

#include <fmt/format.h>

#include "base/text.h"
#include "options/flag.h"

namespace lockstep::vision {
namespace {

// timm's a1 weights, like random ones, need large steps. The same steps can undo other weights.
constexpr double kFastRate = 1e-3;
constexpr double kGentleRate = 2e-4;
constexpr double kHeadFactor = 10;
constexpr std::int64_t kWarmupSteps = 5;
// On a few hundred photos, half this batch, or crops down to 0.08, cost about 3 points each.
constexpr std::int64_t kGlobalBatch = 32;
constexpr double kMinCropArea = 0.5;

void follow_tutorial(Job& job, TrainerOptions& options, const Flags& flags) {
  if (!flags.given("max-epochs") && options.max_epochs) options.max_epochs = 1;
  if (!options.batch_size && !options.global_batch_size && !options.deterministic)
    options.batch_size = 64;
  job.optimizer = "sgd";
  if (!flags.given("learning-rate")) job.learning_rate = 0.01;
  if (!flags.given("momentum")) job.momentum = 0.01;
  if (!flags.given("nesterov")) job.nesterov = true;
  if (!job.weight_decay) job.weight_decay = 1e-4;
}

void fine_tune(Job& job, TrainerOptions& options, const Flags& flags) {
  if (!options.batch_size) {
    if (!options.global_batch_size)
      options.global_batch_size = kGlobalBatch * options.accumulate_grad_batches;
    // A rank's share of a small batch gives batch norm poor statistics, and other ones for each
    // number of ranks. --deterministic normalises by micro-batch, alike on any number.
    if (!flags.given("sync-batchnorm") && !options.deterministic) options.sync_batchnorm = true;
  }
  if (!flags.given("min-crop-area")) job.min_crop_area = kMinCropArea;
  if (!flags.given("optimizer")) job.optimizer = "adamw";
  if (!flags.given("learning-rate")) {
    const bool from_scratch =
        job.pretrained().empty() && job.model_file.empty() && options.init_weights.empty();
    const bool from_a1 = job.pretrained().find(".a1_in1k") != std::string::npos;
    job.learning_rate = from_scratch || from_a1 || job.freeze_backbone ? kFastRate : kGentleRate;
    if (!flags.given("head-lr-factor") && !from_scratch) job.head_lr_factor = kHeadFactor;
  }
  const bool has_length = options.max_epochs > 0 || options.max_steps > 0 || job.lr_total_steps;
  if (!flags.given("lr-schedule") && has_length) job.lr_schedule = "cosine";
  if (!flags.given("warmup-steps")) job.warmup_steps = kWarmupSteps;
}

}  // namespace

void choose_recipe(Job& job, TrainerOptions& options, const Flags& flags) {
  // --lr is not the tutorial's spelling.
  const bool has_tutorials_rate = flags.given("learning-rate") &&
                                  !options::FlagSet::of(flags).by_alias.contains("learning-rate");
  const bool wants_sgd = flags.given("optimizer") ? job.optimizer == "sgd"
                                                  : has_tutorials_rate || flags.given("momentum") ||
                                                        flags.given("nesterov");
  wants_sgd ? follow_tutorial(job, options, flags) : fine_tune(job, options, flags);
}

std::string describe_recipe(const Job& job) {
  std::string text = fmt::format("{} at {:g}", job.optimizer, job.learning_rate);
  if (job.head_lr_factor != 1)
    text += fmt::format(" ({:g} for the head)", job.learning_rate * job.head_lr_factor);
  if (job.optimizer == "sgd") text += fmt::format(", momentum {:g}", job.momentum);
  if (job.warmup_steps > 0) text += ", " + count_of(job.warmup_steps, "step") + " of warm-up";
  return text + ", " + (job.lr_schedule == "none" ? "no" : job.lr_schedule) + " schedule";
}

}  // namespace lockstep::vision
