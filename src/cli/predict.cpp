#include <lockstep/error.h>

#include "base/console.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "options/command.h"
#include "options/values.h"
#include "train/api/guarded_main.h"
#include "vision/job/predict_job.h"
#include "vision/models/timm.h"

namespace lockstep::cli {

int run_predict(const std::vector<std::string>& arguments) {
  vision::Prediction job{.format = "auto"};
  TrainerOptions options{.enable_progress_bar = false, .barebones = true};
  double timeout = options.timeout.count();
  Flags flags(
      "Classifies image files, and the images beneath folders, on any number of ranks. Writes a "
      "row for each: its path, and its most likely classes with their probabilities.");
  add_model_flags(flags, job.model, job.skip_bad_images);
  flags.add("output", job.output, "The file to write. Unset: standard output");
  flags.add("force", job.force, "Replace --output even if it holds no earlier predictions");
  flags.add("format", job.format, "auto: JSON lines for an --output in .jsonl or .json, else CSV")
      .choices({"auto", "csv", "jsonl", "json"});
  flags.add("top-k", job.top_k, "Classes a row").at_least(1);
  flags.add("logits", job.logits, "Write the model's own scores in place of probabilities");
  add_rank_flags(flags, options, timeout);

  const std::string usage = "lockstep predict --model RUN_OR_FILE [FLAGS] IMAGES...";
  std::vector<std::string> images;
  if (parse_command(usage, arguments, flags, &images) == ParseOutcome::kAnswered) return 0;
  if (job.model.name.empty()) throw UsageError("predict was given no --model", usage);
  if (images.empty()) throw UsageError("predict was given no images", usage);
  job.model.name = options::expand_home(job.model.name);
  if (job.model.is_of_timm()) vision::move_into_python("predict", arguments);
  job.images.assign(images.begin(), images.end());
  if (job.output == "-") job.output.clear();
  const bool named_json = to_lower(job.output.extension().string()).starts_with(".json");
  job.format = job.format == "csv" || (job.format == "auto" && !named_json) ? "csv" : "jsonl";
  options.timeout = Seconds(timeout);

  console::keep_stdout_clean();
  return run_guarded([&] { vision::predict(job, options); });
}

}  // namespace lockstep::cli
