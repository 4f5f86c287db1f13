#include "vision/job/train_job.h"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/main.h>
#include <lockstep/trainer.h>

#include <cmath>

#include "base/console.h"
#include "base/text.h"
#include "run/files/csv.h"
#include "run/weights/weights.h"
#include "vision/job/class_report.h"
#include "vision/job/classifier.h"
#include "vision/job/image_data.h"
#include "vision/models/model_source.h"

namespace lockstep::vision {
namespace {

constexpr const char* kModelFile = "model.safetensors";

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
  if (job.lr_schedule == "cosine") schedules.emplace_back(CosineSchedule{});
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

/// Fetches the pretrained weights, if the job has any.
std::optional<ModelSource> find_pretrained(const Job& job) {
  if (job.pretrained().empty()) return std::nullopt;
  ModelSource source = find_model(job.pretrained());
  const std::string& found = source.card.architecture;
  if (!is_resnet(found) || job.model_arch.value_or(found) != found) {
    throw UsageError(fmt::format("{} holds the weights of {}, and not of {}", job.pretrained(),
                                 found, job.model_arch.value_or("a ResNet")),
                     is_resnet(found) ? "leave --model-arch out" : "load them with --init-weights");
  }
  return source;
}

/// The card of weights that `lockstep train` wrote. Whatever loads them later reports any fault.
std::optional<ModelCard> card_in(const Path& weights) {
  if (std::error_code absent; !exists(weights, absent)) return std::nullopt;
  try {
    const Metadata metadata = read_weights(weights).metadata;
    return has_card(metadata) ? std::optional(card_from_metadata(metadata, weights.string()))
                              : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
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

void prepare(const Job& job) {
  if (std::error_code absent; !job.model_file.empty() && !exists(job.model_file, absent)) {
    console::warn(job.model_file.string() + " is not on this host");
  }
  const auto pretrained = find_pretrained(job);
  if (pretrained) console::info(job.pretrained() + " is ready in " + pretrained->path.string());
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

/// A folder that cannot be written must not come to light only after the training.
void check_model_output(const Path& folder) {
  make_directories(folder);
  if (::access(folder.c_str(), W_OK) != 0) throw_file_error("write to", folder);
}

void train(const Job& job, const TrainerOptions& options, const Flags& flags) {
  Trainer trainer(options, flags);
  warn_of_idle_flags(job, options, flags, trainer.device().is_cpu());
  const bool writes = trainer.is_global_zero() && !options.barebones && options.fast_dev_run == 0;
  const Path run_dir = writes ? trainer.options().run_dir : Path();
  if (writes && !job.model_output.empty()) check_model_output(job.model_output);

  std::optional<ImageFolders> folders;
  if (job.from_folders()) folders = list_folders(job, &trainer);
  if (folders) describe_folders(folders->train);
  if (folders && writes && job.skip_bad_images)
    write_skipped(folders->skipped, run_dir / "skipped_images.csv");

  // The Trainer gives every rank rank 0's weights, so no other needs the file or the network.
  // Nor does a resume, which keeps the normalisation that it started with.
  std::optional<ModelSource> pretrained;
  std::optional<ModelCard> of_weights;
  if (writes && !job.is_small()) of_weights = card_in(run_dir / "checkpoints" / "last");
  if (trainer.is_global_zero() && !of_weights) {
    pretrained = find_pretrained(job);
    of_weights = pretrained ? pretrained->card : card_in(options.init_weights);
  }
  ModelCard card = decode_card(trainer.broadcast(encode_card(start_card(job, of_weights))));
  const ImageData data =
      folders ? open_folders(job, *folders, card) : open_named_dataset(job, &trainer, card);
  if (of_weights && !pretrained && of_weights->classes != card.classes &&
      of_weights->classes.size() == card.classes.size()) {
    console::warn("the weights were trained on other classes, and their last layer is kept");
  }
  if (data.validation && card.classes.size() > kMostClassesInMatrix) {
    console::warn(
        fmt::format("there is no confusion matrix for more than {} classes", kMostClassesInMatrix));
  }

  TrainingClassifier model(card, {.optimization = set_up_optimization(job, trainer),
                                  .script = job.model_file,
                                  .drop_prob = job.drop_prob,
                                  .tutorial_metrics = job.from_folders(),
                                  .report_directory = run_dir});
  if (pretrained) {
    load_model(model, *pretrained, Head::kLeave);
    console::info(fmt::format("pretrained weights: {}, with a new head", job.pretrained()));
  }
  if (job.freeze_backbone) model.freeze_backbone();
  if (job.model_file.empty()) trainer.save_hyperparameters({{"model-arch", card.architecture}});
  if (folders) record_parameters(trainer, model);

  trainer.fit(model, data.train, data.validation);
  if (writes && !job.model_output.empty()) {
    replace_file(job.model_output / kModelFile,
                 read_file(run_dir / kModelFile, file_size(run_dir / kModelFile)));
  }
}

}  // namespace

int train_main(int argc, char** argv) {
  Job job;
  Flags flags = flags_for(job);
  return main_with_options(argc, argv, {.max_epochs = 10}, flags, [&](TrainerOptions options) {
    settle(job, options, flags);
    job.prepare_only ? prepare(job) : train(job, options, flags);
  });
}

}  // namespace lockstep::vision
