#pragma once
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <optional>
#include <string>

#include "base/os/files.h"

namespace lockstep::vision {

/// The flags of `lockstep train`, besides the Trainer's. docs/images.md describes them.
/// A stored run that lacks a flag gets the value given here, so a new default belongs in
/// `resolve_defaults`.
struct Job {
  std::optional<std::string> dataset;
  Path data_dir;
  Path train_images;
  Path valid_images;
  std::optional<double> valid_fraction;
  std::optional<int> image_size;
  std::optional<bool> augment;
  double min_crop_area = 0.08;
  bool skip_bad_images = false;
  std::int64_t image_cache_mb = 0;
  bool prepare_only = false;

  std::optional<std::string> model_arch;
  std::optional<std::string> model_arch_pretrained;
  Path model_file;
  bool freeze_backbone = false;
  double drop_prob = 0;
  Path model_output;
  bool force = false;

  std::string optimizer = "adam";
  double learning_rate = 1e-3;
  double head_lr_factor = 1;
  double momentum = 0;
  bool nesterov = false;
  std::optional<double> weight_decay;
  std::string lr_schedule = "none";
  std::int64_t lr_step_epochs = 7;
  std::optional<std::int64_t> lr_total_steps;
  std::int64_t warmup_steps = 0;
  std::optional<std::int64_t> early_stopping_patience;

  bool asked_for_nccl = false;
  std::optional<bool> pin_memory;
  bool non_blocking = false;

  [[nodiscard]] bool from_folders() const { return !train_images.empty(); }
  /// Whether the network is `mlp` or `cnn`.
  [[nodiscard]] bool is_small() const { return model_arch == "mlp" || model_arch == "cnn"; }
  [[nodiscard]] bool is_of_timm() const { return model_arch.value_or("").starts_with("timm/"); }
  /// The name or path of the weights to start from; empty for none.
  [[nodiscard]] std::string pretrained() const;
};

/// `job` must outlive the result.
[[nodiscard]] Flags flags_for(Job& job);

/// Fills in the defaults that depend on other flags. Only the architecture of weights that were
/// named stays unset. Throws UsageError for flags that contradict each other.
void resolve_defaults(Job& job, TrainerOptions& options, const Flags& flags);

/// Warns of the flags that were given and do nothing.
void warn_of_unused_flags(const Job& job, const TrainerOptions& options, const Flags& flags,
                          bool on_cpus);

}  // namespace lockstep::vision
