#include <lockstep/error.h>

#include "cli/commands.h"
#include "cli/model_flags.h"
#include "options/command.h"
#include "options/values.h"
#include "train/api/guarded_main.h"
#include "vision/job/test_job.h"
#include "vision/models/timm.h"

namespace lockstep::cli {

int run_test(const std::vector<std::string>& arguments) {
  vision::Scoring job;
  TrainerOptions options{.enable_progress_bar = false};
  double timeout = options.timeout.count();
  Flags flags(
      "Scores a model on a folder with a folder of images for each class, on any number of ranks. "
      "Its report shows each class's accuracy, and the images that the model got most wrong.");
  add_model_flags(flags, job.model, job.skip_bad_images);
  flags.add("run-dir", options.run_dir, "Where the results go. Unset: new, in ./runs");
  add_rank_flags(flags, options, timeout);

  const std::string usage = "lockstep test --model RUN_OR_FILE [FLAGS] FOLDER";
  std::vector<std::string> folders;
  if (parse_command(usage, arguments, flags, &folders) == ParseOutcome::kAnswered) return 0;
  if (job.model.name.empty()) throw UsageError("test was given no --model", usage);
  if (folders.size() != 1) throw UsageError("test takes one folder of classes", usage);
  job.model.name = options::expand_home(job.model.name);
  if (job.model.is_of_timm()) vision::move_into_python("test", arguments);
  job.folder = folders.front();
  options.timeout = Seconds(timeout);
  return run_guarded([&] { vision::score(job, options); });
}

}  // namespace lockstep::cli
