#include "vision/job/classifier.h"

#include <ATen/ATen.h>
#include <lockstep/error.h>
#include <lockstep/trainer.h>

#include "base/console.h"
#include "run/files/layout.h"
#include "vision/job/class_report.h"
#include "vision/models/timm.h"

namespace lockstep::vision {
namespace {

at::Tensor per_channel(const std::array<double, 3>& values, const at::Tensor& images) {
  return at::tensor(at::ArrayRef<double>(values), at::kFloat)
      .view({1, 3, 1, 1})
      .to(images.device(), /*non_blocking=*/true);
}

}  // namespace

Classifier::Classifier(ModelCard card, const NetworkOptions& options) : card_(std::move(card)) {
  if (card_.architecture == kTorchScript) {
    forward_ = add_torchscript(*this, card_, options.script, options.device);
  } else if (is_timm(card_.architecture)) {
    forward_ = timm().add_network(*this, card_, options);
  } else if (card_.architecture == "mlp" || card_.architecture == "cnn") {
    forward_ = add_small_network(*this, card_, options.drop_prob);
  } else {
    forward_ = add_resnet(*this, card_);
  }
}

std::vector<at::Tensor> Classifier::find_head() {
  // A script may declare its layers in any order, and have heads that the scores do not come from.
  const bool was_training = is_training();
  eval();
  const at::Tensor scores =
      forward_(at::zeros({1, card_.channels, card_.height, card_.width}, parameters()[0].device()));
  if (scores.requires_grad()) scores.sum().backward();
  std::vector<at::Tensor> head;
  const auto consider = [&](const std::vector<at::Tensor>& own) {
    if (!own.empty() && own[0].grad().defined() && own[0].dim() > 0 &&
        own[0].size(0) == scores.size(1))
      head = own;
  };
  consider(parameters(/*recurse=*/false));
  for (const auto& layer : modules(/*include_self=*/false)) consider(layer->parameters(false));
  zero_grad();
  train(was_training);
  return head;
}

void Classifier::freeze_backbone() {
  const std::vector<at::Tensor> head = find_head();
  if (head.empty()) {
    throw UsageError(
        "--freeze-backbone found no layer with one output for each class",
        "set requires_grad in Python before saving the module, and leave the flag out");
  }
  for (const at::Tensor& tensor : parameters()) tensor.set_requires_grad(false);
  for (const at::Tensor& tensor : head) tensor.set_requires_grad(true);
  for (const auto& layer : modules(/*include_self=*/false)) {
    if (layer->named_buffers(false).contains("running_mean")) frozen_norms_.push_back(layer);
  }
  train(is_training());
}

void Classifier::train(bool on) {
  Module::train(on);
  for (const auto& norm : frozen_norms_) norm->eval();
}

at::Tensor Classifier::from_bytes(const at::Tensor& images) const {
  const auto layout =
      card_.architecture == "mlp" ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast;
  at::Tensor x = images.to(at::kFloat, false, false, layout).div_(255);
  if (x.size(2) != card_.height || x.size(3) != card_.width) {
    x = at::_upsample_bilinear2d_aa(x, {card_.height, card_.width}, /*align_corners=*/false);
  }
  if (x.size(1) != card_.channels) x = x.expand({-1, card_.channels, -1, -1});
  if (!card_.normalises()) return x;
  return (x - per_channel(card_.mean, x)).div_(per_channel(card_.std, x)).contiguous(layout);
}

at::Tensor Classifier::logits(const at::Tensor& images) {
  if (!images.is_floating_point()) return forward_(from_bytes(images));
  if (card_.channels == 3) return forward_(images);
  return forward_(
      (images * per_channel({0.299, 0.587, 0.114}, images)).sum(1, true));  // As Pillow's "L".
}

void Classifier::write_class_reports(const Path& directory, const at::Tensor& outcomes) const {
  const auto rows = outcomes.accessor<std::int64_t, 2>();
  std::vector<Outcome> all;
  all.reserve(rows.size(0));
  for (std::int64_t i = 0; i < rows.size(0); ++i) all.push_back({rows[i][0], rows[i][1]});
  const std::vector<std::string>& classes = card_.classes;
  replace_file(directory / run_file::kClassAccuracy, class_accuracy_csv(classes, all));
  if (classes.size() <= kMostClassesInMatrix) {
    replace_file(directory / run_file::kConfusionMatrix, confusion_matrix_csv(classes, all));
  }
}

TrainingClassifier::TrainingClassifier(ModelCard card, Options options)
    : Classifier(std::move(card), options.network), options_(std::move(options)) {
  if (!options_.head_rate) return;
  std::vector<at::Tensor> head = find_head();
  std::erase_if(head, [](const at::Tensor& tensor) { return !tensor.requires_grad(); });
  if (head.empty()) {
    console::warn("no layer has one output for each class, so all learn at the same rate");
  } else {
    options_.optimization.groups.push_back(
        {.parameters = std::move(head), .lr = options_.head_rate});
  }
}

torch::Tensor TrainingClassifier::training_step(const Batch& batch) {
  const at::Tensor scores = logits(batch.input);
  at::Tensor loss = at::cross_entropy_loss(scores, batch.target);
  log("train_loss", loss);
  if (options_.tutorial_metrics) {
    constexpr LogOptions kEachEpoch{.on_step = false, .on_epoch = true, .prog_bar = false};
    log("epoch_train_loss", loss, kEachEpoch);
    log("epoch_train_acc", scores.argmax(1) == batch.target, kEachEpoch);
  }
  return loss;
}

void TrainingClassifier::validation_step(const Batch& batch) {
  const at::Tensor scores = logits(batch.input);
  const at::Tensor losses = at::cross_entropy_loss(scores, batch.target, {}, at::Reduction::None);
  const at::Tensor guesses = scores.argmax(1);
  log("val_loss", losses);
  log("val_accuracy", guesses == batch.target);
  if (options_.tutorial_metrics) {
    log("epoch_valid_loss", losses, {.prog_bar = false});
    log("epoch_valid_acc", guesses == batch.target, {.prog_bar = false});
  }
  collect("outcomes", at::stack({batch.target, guesses}, 1));
}

void TrainingClassifier::on_train_epoch_start() { epoch_began_ = std::chrono::steady_clock::now(); }

void TrainingClassifier::on_train_epoch_end() {
  if (!options_.tutorial_metrics) return;
  log("epoch_train_time", Seconds(std::chrono::steady_clock::now() - epoch_began_).count(),
      {.reduce = Reduce::kMax, .prog_bar = false});
}

void TrainingClassifier::on_validation_epoch_end() {
  const Path& directory = options_.report_directory;
  if (directory.empty() || !trainer().is_global_zero() || trainer().sanity_checking()) return;
  write_class_reports(directory, collected("outcomes"));
}

}  // namespace lockstep::vision
