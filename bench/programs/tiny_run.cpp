// A whole run of a tiny model, with validation, logs and checkpoints, for growth.py to watch.
#include <fstream>
#include <thread>

#include "tiny_model.h"

namespace {

struct HeldModel : TinyModel {
  void validation_step(const lockstep::Batch& batch) override {
    log("val_loss", loss(batch.input, batch.target));
  }

  /// The other ranks wait for rank 0 in the second gradient exchange.
  void on_train_batch_start() override {
    if (hold.empty() || !trainer().is_global_zero() || trainer().global_step() != 1) return;
    std::ofstream(hold) << "held\n";
    while (exists(hold)) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }

  std::filesystem::path hold;
};

}  // namespace

int main(int argc, char** argv) {
  std::filesystem::path hold;
  lockstep::Flags flags("Trains a tiny model.");
  flags.add("hold", hold, "After one step, rank 0 makes this file and waits until it is gone");
  const lockstep::TrainerOptions defaults{.batch_size = TinyModel::kBatchSize};
  return lockstep::main(argc, argv, defaults, flags, [&](lockstep::Trainer& trainer) {
    HeldModel model;
    model.hold = hold;
    lockstep::TensorDataset train(TinyModel::samples(16000), TinyModel::samples(16000));
    lockstep::TensorDataset validation(TinyModel::samples(512), TinyModel::samples(512));
    trainer.fit(model, train, validation);
  });
}
