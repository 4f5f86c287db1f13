#pragma once
#include <lockstep/module.h>

#include <chrono>
#include <vector>

#include "vision/models/networks.h"

namespace lockstep::vision {

/// The network that a card describes, with the last steps of its preprocessing.
class Classifier : public Module {
 public:
  /// Throws UsageError.
  Classifier(ModelCard card, const NetworkOptions& options);

  [[nodiscard]] const ModelCard& card() const { return card_; }
  [[nodiscard]] Metadata metadata() const override { return to_metadata(card_); }

  /// The parameters of the layer that gives the scores; empty if there is no such layer.
  [[nodiscard]] std::vector<at::Tensor> find_head();
  /// Leaves only the last layer with parameters to be trained. The others' statistics stay too.
  void freeze_backbone();
  void train(bool on = true) override;

 protected:
  /// `images` are a named dataset's bytes, or what an ImageDataset made by the card's transform.
  [[nodiscard]] at::Tensor logits(const at::Tensor& images);
  /// On rank 0. `outcomes` has a row for each sample: its class, and the model's guess.
  void write_class_reports(const Path& directory, const at::Tensor& outcomes) const;

 private:
  [[nodiscard]] at::Tensor from_bytes(const at::Tensor& images) const;

  ModelCard card_;
  Forward forward_;
  std::vector<std::shared_ptr<torch::nn::Module>> frozen_norms_;
};

/// Trains with cross-entropy, and reports on each class after each validation.
class TrainingClassifier : public Classifier {
 public:
  struct Options {
    Optimization optimization;
    std::optional<double> head_rate;  ///< The last layer's own learning rate.
    NetworkOptions network;
    bool tutorial_metrics = false;  ///< Also logs epoch_train_loss and the like.
    Path report_directory;          ///< Empty: no reports.
  };
  TrainingClassifier(ModelCard card, Options options);

  Optimization configure_optimizers() override { return options_.optimization; }
  torch::Tensor training_step(const Batch& batch) override;
  void validation_step(const Batch& batch) override;
  void on_train_epoch_start() override;
  void on_train_epoch_end() override;
  void on_validation_epoch_end() override;

 private:
  Options options_;
  std::chrono::steady_clock::time_point epoch_began_;
};

}  // namespace lockstep::vision
