#include <lockstep/error.h>

#include "base/console.h"
#include "base/text.h"
#include "cli/commands.h"
#include "options/command.h"
#include "options/values.h"
#include "train/api/guarded_main.h"
#include "vision/job/predict_job.h"

namespace lockstep::cli {

int run_predict(const std::vector<std::string>& arguments) {
  vision::Prediction job{.format = "auto"};
  TrainerOptions options{.enable_progress_bar = false, .barebones = true};
  double timeout = options.timeout.count();
  Flags flags(
      "Classifies image files, and the images beneath folders, on any number of ranks. Writes a "
      "row for each: its path, and its most likely classes with their probabilities.");
  flags.add("model", job.model,
            "A run directory, a checkpoint, a weights file or a name on huggingface.co");
  flags.add("model-file", job.model_file,
            "The TorchScript module, if the model was trained from one");
  flags.add("output", job.output, "The file to write. Unset: standard output");
  flags.add("force", job.force, "Replace --output even if it holds no earlier predictions");
  flags.add("format", job.format, "auto: JSON lines for an --output in .jsonl or .json, else CSV")
      .choices({"auto", "csv", "jsonl", "json"});
  flags.add("top-k", job.top_k, "Classes a row").at_least(1);
  flags.add("logits", job.logits, "Write the model's own scores in place of probabilities");
  flags.add("skip-bad-images", job.skip_bad_images,
            "Leave out and list the files that cannot be read");

  const auto ranks = [&](const char* name, auto& variable, const char* help) {
    return flags.add(name, variable, help).group("Ranks");
  };
  ranks("accelerator", options.accelerator, "auto: GPUs if any is visible")
      .choices({"auto", "cpu", "gpu"});
  ranks("devices", options.devices, "Ranks a node; unset: as launched").at_least(1);
  ranks("num-nodes", options.num_nodes, "Nodes; unset: as launched").at_least(1);
  ranks("backend", options.backend, "How ranks talk").choices({"auto", "gloo", "mpi"});
  ranks("launcher", options.launcher, "none turns detection off").choices({"auto", "none"});
  ranks("batch-size", options.batch_size, "Images a batch on each rank; unset: 64").at_least(1);
  ranks("threads", options.threads, "Compute threads a rank").at_least(1);
  ranks("num-workers", options.num_workers, "Loader threads a rank; negative: one for each CPU");
  ranks("timeout", timeout, "Seconds that a rank may go without progress").above(0);

  const std::string usage = "lockstep predict --model RUN_OR_FILE [FLAGS] IMAGES...";
  std::vector<std::string> images;
  if (parse_command(usage, arguments, flags, &images) == ParseOutcome::kAnswered) return 0;
  if (job.model.empty()) throw UsageError("predict was given no --model", usage);
  if (images.empty()) throw UsageError("predict was given no images", usage);
  job.model = options::expand_home(job.model);
  job.images.assign(images.begin(), images.end());
  if (job.output == "-") job.output.clear();
  const bool named_json = to_lower(job.output.extension().string()).starts_with(".json");
  job.format = job.format == "csv" || (job.format == "auto" && !named_json) ? "csv" : "jsonl";
  options.timeout = Seconds(timeout);

  console::keep_stdout_clean();
  return run_guarded([&] { vision::predict(job, options); });
}

}  // namespace lockstep::cli
