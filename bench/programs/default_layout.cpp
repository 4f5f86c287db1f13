// Trains a built-in network on random images, with its weights and batches in PyTorch's default
// layout or, with --channels-last, in that one. The sizes and optimizers are lib/workloads.py's.
#include <lockstep/lockstep.h>

#include "vision/models/networks.h"

namespace {

namespace vision = lockstep::vision;

constexpr std::int64_t kClasses = 10;
constexpr std::int64_t kImages = 2048;

class Network : public lockstep::Module {
 public:
  Network(const std::string& architecture, bool channels_last)
      : is_small_(architecture == "cnn"),
        layout_(channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous),
        card_{.architecture = architecture,
              .classes = vision::numbered_classes(kClasses),
              .channels = is_small_ ? 1 : 3,
              .height = is_small_ ? 28 : 64,
              .width = is_small_ ? 28 : 64},
        forward_(is_small_ ? vision::add_small_network(*this, card_, 0)
                           : vision::add_resnet(*this, card_)) {
    for (const torch::Tensor& weight : parameters()) {
      // With one channel or a 1x1 kernel, contiguous() would keep the other layout's strides.
      if (weight.dim() == 4) weight.set_data(weight.detach().clone(layout_));
    }
  }

  /// Bytes in the layout of the batches, so that neither layout pays for reordering them.
  [[nodiscard]] torch::Tensor random_images() const {
    const torch::Tensor images =
        torch::randint(256, {kImages, card_.channels, card_.height, card_.width}, torch::kByte);
    return is_channels_last() ? images.permute({0, 2, 3, 1}).contiguous() : images;
  }

  torch::Tensor training_step(const lockstep::Batch& batch) override {
    const torch::Tensor bytes =
        is_channels_last() ? batch.input.permute({0, 3, 1, 2}) : batch.input;
    const torch::Tensor pixels = bytes.to(torch::kFloat, false, false, layout_).div_(255);
    torch::Tensor loss = torch::cross_entropy_loss(forward_(pixels), batch.target);
    log("train_loss", loss);
    return loss;
  }

  lockstep::Optimization configure_optimizers() override {
    if (is_small_) return lockstep::Adam{};
    return lockstep::SGD{.lr = 0.01, .momentum = 0.9};
  }

 private:
  [[nodiscard]] bool is_channels_last() const { return layout_ == at::MemoryFormat::ChannelsLast; }

  bool is_small_;
  at::MemoryFormat layout_;
  vision::ModelCard card_;
  vision::Forward forward_;
};

}  // namespace

int main(int argc, char** argv) {
  std::string architecture = "cnn";
  bool channels_last = false;
  lockstep::Flags flags("Trains a built-in network in either layout.");
  flags.add("model-arch", architecture, "The network").choices({"cnn", "resnet18"});
  flags.add("channels-last", channels_last, "Use that layout in place of the default one");
  return lockstep::main(argc, argv, {}, flags, [&](lockstep::Trainer& trainer) {
    Network network(architecture, channels_last);
    torch::manual_seed(1);  // Every rank must hold the same data.
    const torch::Tensor images = network.random_images();
    lockstep::TensorDataset data(images, torch::randint(kClasses, {kImages}, torch::kLong));
    trainer.fit(network, data);
  });
}
