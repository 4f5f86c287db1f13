#pragma once
#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "vision/models/model_card.h"

namespace torch::nn {
class Module;
}

/// Each of these registers a network's layers directly under `root`, so that its tensors have the
/// names that Python knows them by, and returns the way to run them. `root` must outlive that.
namespace lockstep::vision {

/// From a batch of prepared images to one score for each class.
using Forward = std::function<at::Tensor(const at::Tensor&)>;

/// What a card does not say of its network.
struct NetworkOptions {
  Path script{};  ///< The file of a TorchScript architecture.
  at::Device device = at::kCPU;
  double drop_prob = 0;
  std::string timm_weights{};  ///< To start from: the architecture's own name, or a file.
};

/// `mlp` or `cnn`.
[[nodiscard]] Forward add_small_network(torch::nn::Module& root, const ModelCard& card,
                                        double drop_prob);

/// torchvision's ResNets.
[[nodiscard]] Forward add_resnet(torch::nn::Module& root, const ModelCard& card);
/// The deepest ResNet that tensors of these names suggest. `has` says whether a name is there.
[[nodiscard]] std::string guess_resnet(const std::function<bool(const std::string&)>& has);

/// A module saved by torch.jit.save, loaded and tried on `device`, since its constants can never
/// move. Throws UsageError unless it can classify the card's images.
[[nodiscard]] Forward add_torchscript(torch::nn::Module& root, const ModelCard& card,
                                      const Path& file, at::Device device);

}  // namespace lockstep::vision
