#include "vision/job/train_job.h"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/main.h>
#include <lockstep/trainer.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/console.h"
#include "base/text.h"
#include "options/help.h"
#include "run/files/csv.h"
#include "run/files/layout.h"
#include "run/files/run_info.h"
#include "run/files/summary.h"
#include "vision/job/class_report.h"
#include "vision/job/classifier.h"
#include "vision/job/image_data.h"
#include "vision/job/model_output.h"
#include "vision/job/recipe.h"
#include "vision/job/starting_point.h"
#include "vision/job/train_help.h"
#include "vision/models/timm.h"

namespace lockstep::vision {
namespace {

Optimization::Algorithm algorithm_for(const Job& job) {
  const double lr = job.learning_rate;
  const double decay =
      job.weight_decay.value_or(job.optimizer == "adamw" ? AdamW{}.weight_decay : 0);
  if (job.optimizer == "adam") return Adam{.lr = lr, .weight_decay = decay};
  if (job.optimizer == "adamw") return AdamW{.lr = lr, .weight_decay = decay};
  return SGD{.lr = lr,
             .momentum = job.momentum,
             .weight_decay = decay,
             .nesterov = job.nesterov && job.momentum > 0};
}

/// Also gives the Trainer the callbacks that go with it.
Optimization set_up_optimization(const Job& job, Trainer& trainer) {
  const TrainerOptions& options = trainer.options();
  const std::string monitor = options.monitor.empty() ? "val_loss" : options.monitor;
  std::vector<Schedule> schedules;
  if (job.warmup_steps > 0) schedules.emplace_back(WarmupSchedule{job.warmup_steps});
  if (job.lr_schedule == "step") schedules.emplace_back(StepSchedule{job.lr_step_epochs});
  if (job.lr_schedule == "cosine") schedules.emplace_back(CosineSchedule{job.lr_total_steps});
  if (job.lr_schedule == "plateau") {
    schedules.emplace_back(PlateauSchedule{
        .monitor = monitor, .mode = options.monitor_mode, .patience = job.lr_step_epochs});
  }
  if (!schedules.empty()) trainer.add_callback(LearningRateMonitor());
  if (job.early_stopping_patience) {
    trainer.add_callback(
        EarlyStopping({monitor, options.monitor_mode, *job.early_stopping_patience}));
  }
  return {algorithm_for(job), schedules};
}

void describe_folders(const ImageList& images) {
  constexpr std::size_t kShown = 8;
  std::vector<std::string> names = images.classes();
  if (std::ranges::count(names, "train") > 0) {
    console::warn("one class is called 'train'; --train-images should name the folder of classes");
  }
  if (names.size() > kShown) {
    names.resize(kShown);
    names.back() = "...";
  }
  console::info(fmt::format("{} in {} classes: {}", count_of(images.size(), "image"),
                            images.classes().size(), join(names, ", ")));
}

/// All but the classes and the size, which are the data's. As in the tutorial, validation keeps
/// the whole of the shorter side.
ModelCard start_card(const Job& job, const std::optional<ModelCard>& of_weights) {
  ModelCard card{
      .architecture = job.model_arch.value_or(kTorchScript), .classes = {""}, .crop_fraction = 1};
  if (of_weights) {
    if (!job.model_arch && job.model_file.empty()) card.architecture = of_weights->architecture;
    card.mean = of_weights->mean;
    card.std = of_weights->std;
  }
  return card;
}

/// A resume keeps the range that it began with, and so do starting weights that have one.
ValueRange value_range_for(const ImageList& images, const StartingPoint& start) {
  if (start.card && (start.resumes || !start.card->value_range.is_full_scale()))
    return start.card->value_range;
  return images.value_range().value_or(ValueRange{});
}

/// Collective. The card that rank 0's starting point implies, which is also recorded with the run.
ModelCard agree_on_start(Job& job, const Flags& flags, const StartingPoint& start,
                         const ImageList* images, Trainer& trainer) {
  ModelCard card = start_card(job, start.card);
  if (images) card.value_range = value_range_for(*images, start);
  const bool sized_by_weights = job.from_folders() && !flags.given("image-size");
  if (sized_by_weights) card.height = card.width = job.image_size.value_or(card.height);
  if (start.card && !start.pretrained) {  // lockstep's own weights say what they were trained as.
    if (sized_by_weights) card.height = card.width = start.card->height;
    if (!flags.given("model-arch") && is_resnet(card.architecture) &&
        is_resnet(start.card->architecture))
      card.architecture = start.card->architecture;
  }
  card = decode_card(trainer.broadcast(encode_card(card)));

  Hyperparameters values;
  const auto identity =
      nlohmann::json::parse(trainer.broadcast(nlohmann::json(start.identity).dump()));
  for (const auto& [name, value] : identity.items()) values[name] = value.get<std::string>();
  if (job.model_file.empty()) values["model-arch"] = card.architecture;
  if (sized_by_weights) {
    job.image_size = static_cast<int>(card.height);
    values["image-size"] = card.height;
  }
  trainer.save_hyperparameters(values);
  return card;
}

void prepare(const Job& job) {
  if (std::error_code absent; !job.model_file.empty() && !exists(job.model_file, absent)) {
    console::warn(job.model_file.string() + " is not on this host");
  }
  const auto pretrained = find_pretrained(job);
  if (pretrained) console::info(job.pretrained() + " is ready in " + pretrained->path.string());
  if (job.is_of_timm() && !job.pretrained().empty()) {
    (void)Classifier(timm().describe(job.model_arch.value_or("")),
                     {.timm_weights = job.pretrained()});
    console::info(job.pretrained() + " is ready");
  }
  if (job.dataset) {
    ModelCard card = start_card(job, pretrained ? std::optional(pretrained->card) : std::nullopt);
    (void)open_named_dataset(job, nullptr, card);
    console::info(*job.dataset + " is ready");
  } else if (std::error_code absent; exists(job.train_images, absent)) {
    const ImageList images = list_folders(job, nullptr).train;
    console::info(fmt::format("{} is ready: {} to train on", job.train_images.string(),
                              count_of(images.size(), "image")));
  } else if (job.from_folders()) {
    console::warn(job.train_images.string() + " is not on this host, so it was not checked");
  }
}

void write_skipped(const std::vector<SkippedImage>& skipped, const Path& file) {
  std::string text = "path,reason\n";
  for (const auto& [path, reason] : skipped) {
    text += csv::text_cell(path.string()) + "," + csv::text_cell(reason) + "\n";
  }
  replace_file(file, text);
}

/// The tutorial's parameters that are not flags.
void record_parameters(Trainer& trainer, const Classifier& model) {
  std::int64_t nodes = 0;
  for (const at::Tensor& local_rank : trainer.all_gather(at::scalar_tensor(trainer.local_rank()))) {
    if (local_rank.item<int>() == 0) ++nodes;
  }
  double trainable = 0;
  for (const at::Tensor& tensor : model.parameters()) {
    if (tensor.requires_grad()) trainable += static_cast<double>(tensor.numel());
  }
  const std::int64_t gpus = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  trainer.log_hyperparams({{"nodes", nodes},
                           {"instance_per_node", trainer.world_size() / nodes},
                           {"cuda_available", gpus > 0},
                           {"cuda_device_count", gpus},
                           {"distributed", trainer.world_size() > 1},
                           {"num_epochs", trainer.options().max_epochs.value_or(-1)},
                           {"num_classes", std::ssize(model.card().classes)},
                           {"model_param_count", std::round(trainable / 1e4) / 100}});
}

void train(Job& job, const TrainerOptions& given, const Flags& flags) {
  Trainer trainer(given, flags);  // On a resume, this sets `job` from the run's record.
  job.force = job.force && flags.given("force");  // Leave to replace is given each time.
  const TrainerOptions& options = trainer.options();
  warn_of_unused_flags(job, options, flags, trainer.device().is_cpu());
  const bool writes = trainer.is_global_zero() && !options.barebones && options.fast_dev_run == 0;
  const Path run_dir = writes ? options.run_dir : Path();
  std::optional<ModelOutput> output;
  if (writes && !job.model_output.empty()) output.emplace(job.model_output, run_dir, job.force);

  std::optional<ImageFolders> folders;
  if (job.from_folders()) folders = list_folders(job, &trainer);
  if (folders) describe_folders(folders->train);
  if (folders && writes && job.skip_bad_images)
    write_skipped(folders->skipped, run_dir / run_file::kSkippedImages);

  // The Trainer gives every rank rank 0's weights, so no other needs the file or the network.
  const StartingPoint start =
      trainer.is_global_zero() ? find_starting_point(job, options, run_dir) : StartingPoint{};
  ModelCard card = agree_on_start(job, flags, start, folders ? &folders->train : nullptr, trainer);
  if (const ValueRange& range = card.value_range; !range.is_full_scale()) {
    console::info(fmt::format("in images of more than 8 bits, {:g} is black and {:g} is white",
                              range.black, range.white));
  }
  const ImageData data =
      folders ? open_folders(job, *folders, card) : open_named_dataset(job, &trainer, card);
  if (start.card && !start.pretrained && !start.resumes && start.card->classes != card.classes &&
      start.card->classes.size() == card.classes.size()) {
    console::warn("the weights were trained on other classes, and their last layer is kept");
  }
  if (data.validation && card.classes.size() > kMostClassesInMatrix) {
    console::warn(
        fmt::format("there is no confusion matrix for more than {} classes", kMostClassesInMatrix));
  }

  if (folders) console::info("recipe: " + describe_recipe(job));
  std::optional<double> head_rate;
  if (job.head_lr_factor != 1) head_rate = job.learning_rate * job.head_lr_factor;
  const bool loads_timm = job.is_of_timm() && trainer.is_global_zero() && !start.resumes;
  const std::string timm_weights = loads_timm ? job.pretrained() : "";
  TrainingClassifier model(
      card, {.optimization = set_up_optimization(job, trainer),
             .head_rate = head_rate,
             .network = {job.model_file, trainer.device(), job.drop_prob, timm_weights},
             .tutorial_metrics = job.from_folders(),
             .report_directory = run_dir});
  if (start.pretrained) load_model(model, *start.pretrained, Head::kLeave);
  if (start.pretrained || !timm_weights.empty()) {
    console::info(fmt::format("pretrained weights: {}, with a new head", job.pretrained()));
  }
  if (job.freeze_backbone) model.freeze_backbone();
  if (folders) record_parameters(trainer, model);

  trainer.fit(model, data.train, data.validation);
  if (output) output->write();
}

/// A resume need not name its architecture again.
bool needs_timm(const Job& job, const TrainerOptions& options, const Flags& flags) {
  if (flags.given("model-arch") || options.run_dir.empty()) return job.is_of_timm();
  return is_timm(option_text(read_hparams(options.run_dir)["model-arch"]));
}

}  // namespace

int train_main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const TrainerOptions defaults{.max_epochs = 10};
  if (std::ranges::any_of(arguments, options::asks_for_help)) {
    console::info(train_help(arguments, defaults));
    return 0;
  }
  Job job;
  Flags flags = flags_for(job);
  return main_with_options(argc, argv, defaults, flags, [&](TrainerOptions options) {
    resolve_defaults(job, options, flags);
    if (needs_timm(job, options, flags)) move_into_python("train", arguments);
    job.prepare_only ? prepare(job) : train(job, options, flags);
  });
}

}  // namespace lockstep::vision
