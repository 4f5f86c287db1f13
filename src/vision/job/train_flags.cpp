#include "vision/job/train_flags.h"

#include <lockstep/error.h>

#include "base/console.h"
#include "base/text.h"
#include "options/values.h"
#include "vision/job/recipe.h"
#include "vision/models/architectures.h"

namespace lockstep::vision {
namespace {

/// Adds flags under one heading.
struct Group {
  Flags& flags;
  const char* heading;

  Flags::Handle operator()(const char* name, auto& variable, const char* help) const {
    return flags.add(name, variable, help).group(heading);
  }
};

void add_data(const Group& add, Job& job) {
  add("dataset", job.dataset, "What to train on, if not --train-images")
      .choices({"fashion-mnist", "mnist", "cifar10", "synthetic"});
  add("data-dir", job.data_dir, "Where its files are; fashion-mnist is found or fetched without");
  add("train-images", job.train_images,
      "A folder with a folder of images for each class. It changes the defaults to those of "
      "fine-tuning; with --learning-rate or --momentum and no --optimizer, to those of Azure ML's "
      "image tutorial, which are 1 epoch of sgd. Add --help to a command to see its own");
  add("valid-images", job.valid_images, "The same, for validation");
  add("valid-fraction", job.valid_fraction, "Or else, the part of each class to validate on")
      .above(0)
      .below(1);
  add("image-size", job.image_size,
      "The side of the model's input. Unset: that of a dataset, of --init-weights or of timm's "
      "model")
      .at_least(1)
      .at_most(kLargestImageSize);
  add("augment", job.augment, "Crop and flip --train-images at random");
  add("min-crop-area", job.min_crop_area, "The least part of an image that such a crop keeps")
      .above(0)
      .at_most(1);
  add("skip-bad-images", job.skip_bad_images, "Leave out and list the files that cannot be read")
      .may_change_on_resume();
  add("image-cache-mb", job.image_cache_mb, "Memory a rank for decoded images")
      .at_least(0)
      .at_most(1e8)
      .may_change_on_resume();
  add("prepare-only", job.prepare_only, "Fetch the data and weights, as on a login node, and exit")
      .may_change_on_resume();
}

void add_model(const Group& add, Job& job) {
  add("model-arch", job.model_arch, "The network. Those of timm need lockstep's Python package")
      .choices(architectures());
  add("model-arch-pretrained", job.model_arch_pretrained,
      "The first weights: true, false, a file or, for a ResNet, a name on huggingface.co");
  add("model-file", job.model_file,
      "Or else, a TorchScript module, a form that PyTorch has deprecated");
  add("freeze-backbone", job.freeze_backbone, "Train the last layer alone");
  add("drop-prob", job.drop_prob,
      "Dropout after each hidden linear layer of mlp and cnn; timm's drop_rate")
      .at_least(0)
      .below(1);
  add("model-output", job.model_output,
      "A folder that gets the final weights, or the best after an early stop, as "
      "model.safetensors");
  add("force", job.force, "Let --model-output replace a model that is not this run's")
      .may_change_on_resume();
}

void add_optimizer(const Group& add, Job& job) {
  add("optimizer", job.optimizer, "The algorithm").choices({"sgd", "adam", "adamw"});
  add("learning-rate", job.learning_rate,
      "Its rate, before any schedule. --lr is the same, but never changes the other defaults to "
      "the tutorial's")
      .at_least(0);
  add("head-lr-factor", job.head_lr_factor, "The last layer's rate, as a multiple of that")
      .at_least(0);
  add("momentum", job.momentum, "For sgd").at_least(0).below(1);
  add("nesterov", job.nesterov, "Use Nesterov's momentum");
  add("weight-decay", job.weight_decay, "Unset: 0.01 for adamw, else 0").at_least(0);
  add("lr-schedule", job.lr_schedule, "step and plateau divide the rate by ten")
      .choices({"none", "step", "cosine", "plateau"});
  add("lr-step-epochs", job.lr_step_epochs,
      "Epochs between drops for step; checks without improvement for plateau")
      .at_least(1);
  add("lr-total-steps", job.lr_total_steps,
      "The step at which cosine reaches 0. Unset: the run's last, also once it is extended")
      .at_least(1);
  add("warmup-steps", job.warmup_steps, "Steps over which the rate rises").at_least(0);
  add("early-stopping-patience", job.early_stopping_patience,
      "Finish after this many validations in which --monitor has not improved")
      .at_least(1)
      .may_change_on_resume();
}

void add_tutorial(const Group& add, Job& job) {
  add("pin-memory", job.pin_memory, "No effect: batches for a GPU are always pinned")
      .may_change_on_resume();
  add("non-blocking", job.non_blocking, "No effect: their copies never block")
      .may_change_on_resume();
}

void refuse_if(bool fault, const std::string& cause, const std::string& remedy) {
  if (fault) throw UsageError(cause, remedy);
}

void resolve_data(Job& job) {
  refuse_if(job.from_folders() && job.dataset, "--train-images and --dataset were both given",
            "keep one");
  refuse_if(!job.valid_images.empty() && job.valid_fraction,
            "--valid-images and --valid-fraction were both given", "keep one");
  refuse_if(!job.from_folders() &&
                (!job.valid_images.empty() || job.valid_fraction || job.augment == true),
            "--valid-images, --valid-fraction and --augment are for folders of images",
            "give --train-images too");
  // A login node that is asked only for weights has no use for Fashion-MNIST.
  const bool weights_alone = job.prepare_only && !job.pretrained().empty() && job.data_dir.empty();
  if (!job.from_folders() && !job.dataset && !weights_alone) job.dataset = "fashion-mnist";
}

void resolve_model(Job& job, const TrainerOptions& options) {
  const bool scripted = !job.model_file.empty();
  refuse_if(scripted && job.model_arch, "--model-file and --model-arch were both given",
            "keep one");
  const bool has_own_start = scripted || job.is_small() || !options.init_weights.empty();
  const std::string source =
      job.model_arch_pretrained.value_or(job.from_folders() && !has_own_start ? "true" : "false");
  refuse_if(source.empty(), "--model-arch-pretrained is empty",
            "give true, false, a name or a file");
  const auto truth = options::read_bool(source);
  refuse_if(truth != false && (scripted || job.is_small()),
            "--model-arch-pretrained is for ResNets and timm's models, and not for " +
                job.model_arch.value_or("--model-file"),
            "leave it out; --init-weights loads any model's weights");
  if (!truth) {
    job.model_arch_pretrained = options::expand_home(source);
    return;
  }
  job.model_arch_pretrained = *truth ? "true" : "false";
  if (!job.model_arch && !scripted)
    job.model_arch = job.from_folders() || *truth ? "resnet18" : "mlp";
}

}  // namespace

std::string Job::pretrained() const {
  const std::string source = model_arch_pretrained.value_or("false");
  if (source == "true" && is_of_timm()) return model_arch.value_or("");
  if (source == "true") return "timm/" + model_arch.value_or("resnet18") + ".a1_in1k";
  return source == "false" ? "" : source;
}

Flags flags_for(Job& job) {
  Flags flags("Trains an image classifier.");
  add_data({flags, "Data"}, job);
  add_model({flags, "Model"}, job);
  add_optimizer({flags, "Optimizer"}, job);
  add_tutorial({flags, "For the command line of Azure ML's image tutorial, as is --num-epochs"},
               job);
  flags.inherit_on_resume();
  return flags;
}

void resolve_defaults(Job& job, TrainerOptions& options, const Flags& flags) {
  resolve_model(job, options);
  resolve_data(job);
  // The tutorial's command line says nccl on any machine, and on GPUs that is what auto means.
  job.asked_for_nccl =
      job.from_folders() && options.backend == "nccl" && options.accelerator == "auto";
  if (job.asked_for_nccl) options.backend = "auto";
  if (!job.is_small() && job.dataset == "synthetic") job.image_size = job.image_size.value_or(224);
  if (!job.from_folders()) return;
  job.image_size = job.image_size.value_or(job.is_small() ? 32 : 224);
  job.augment = job.augment.value_or(!job.is_small());
  if (!job.is_small()) choose_recipe(job, options, flags);
}

void warn_of_unused_flags(const Job& job, const TrainerOptions& options, const Flags& flags,
                          bool on_cpus) {
  std::vector<std::string> for_gpus;
  if (job.asked_for_nccl) for_gpus.emplace_back("--distributed-backend nccl");
  if (job.pin_memory == true) for_gpus.emplace_back("--pin-memory");
  if (job.non_blocking) for_gpus.emplace_back("--non-blocking");
  if (on_cpus && !for_gpus.empty())
    console::warn("this run is on CPUs, and does not use " + join(for_gpus, ", "));
  if (options.num_workers == 0 && flags.given("prefetch-factor")) {
    console::warn("--prefetch-factor is dropped, since --num-workers is 0");
  }
  if (job.momentum != 0 && job.optimizer != "sgd") {
    console::warn("--momentum has no effect on " + job.optimizer);
  }
  if (job.lr_total_steps && job.lr_schedule != "cosine")
    console::warn("--lr-total-steps has an effect only with --lr-schedule cosine");
  if (job.drop_prob != 0 && !job.is_small() && !job.is_of_timm())
    console::warn("--drop-prob has an effect only on mlp, cnn and timm's models");
  if (job.freeze_backbone && job.pretrained().empty() && job.model_file.empty() &&
      options.init_weights.empty() && options.ckpt_path.empty()) {
    console::warn("--freeze-backbone keeps random weights; see --model-arch-pretrained");
  }
  if (job.from_folders() && job.valid_images.empty() && !job.valid_fraction) {
    console::warn("there is no validation without --valid-images or --valid-fraction");
  }
}

}  // namespace lockstep::vision
