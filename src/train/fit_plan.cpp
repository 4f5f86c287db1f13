#include "train/fit_plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>

#include "train/resume/model_state.h"
#include "train/resume/program_state.h"

namespace lockstep {

Source& check_fit_inputs(detail::Context& context, const Sources& train,
                         const Sources& validation) {
  if (train.all().size() != 1) {
    throw UsageError(fmt::format("fit was given {} training sets", train.all().size()),
                     "give one; a Dataset of your own can join several");
  }
  Source& source = *train.all().front();
  if (context.options.deterministic && !size_of(source)) {
    throw UsageError("--deterministic cannot train on a stream, whose samples depend on the ranks",
                     "use a Dataset, or leave --deterministic out");
  }
  std::string frozen;
  for (const at::Tensor& tensor : context.module->parameters())
    frozen += tensor.requires_grad() ? '-' : 'f';
  check_same_on_all_ranks(context, "their model", describe_layout(*context.module));
  check_same_on_all_ranks(context, "which parameters are frozen (f)", frozen);
  check_same_on_all_ranks(context, "their training data", describe_sources(train));
  check_same_on_all_ranks(context, "their validation data", describe_sources(validation));
  return source;
}

RunRecord describe_run(const detail::Context& context, const Sources& train,
                       const Batching& batching, const OptimizerSet& optimizers,
                       const std::optional<Snapshot>& start) {
  RunRecord record{.settings = fixed_settings(context.settings),
                   .hparams = context.settings,
                   .metadata = context.module->metadata(),
                   .world_size = context.group.size(),
                   .seed = context.seed,
                   .batching = batching,
                   .batch_size = context.options.batch_size};
  FixedSettings& fixed = record.settings;
  fixed["--seed"] = std::to_string(context.seed);
  fixed["the global batch size"] = std::to_string(batching.global);
  fixed["the model"] = describe_layout(*context.module);
  fixed["the number of trainable tensors"] =
      std::to_string(trainable_names(*context.module).size());
  fixed["the training data"] = describe_sources(train);
  fixed["the optimizer"] = optimizers.describe_optimizers();
  fixed["the schedule"] = optimizers.describe_schedules();
  if (context.options.sync_batchnorm) {
    fixed["batch norm's batch (at most ranks x --micro-batch-size)"] =
        std::to_string(batching.joint);
  }
  if (context.options.deterministic) {
    fixed["the micro-batch size"] = std::to_string(batching.micro);
    fixed["the number of threads"] = std::to_string(context.session.cpus().threads);
  }
  if (!size_of(*train.all().front())) {
    fixed["the number of ranks reading the stream"] = std::to_string(context.group.size());
  }
  if (!start) return record;

  const RunRecord& before = start->record;
  if (record.batch_size && before.batch_size && batching.global != before.batching.global) {
    FixedSettings old = before.settings;  // So that the message names the flag that was changed.
    old["--batch-size"] = std::to_string(*before.batch_size);
    fixed["--batch-size"] = std::to_string(*record.batch_size);
    check_same_training(old, fixed, start->directory);
  }
  check_same_training(before.settings, fixed, start->directory);
  record.samples_per_second = before.samples_per_second;
  record.started_from = before.started_from;
  return record;
}

}  // namespace lockstep
