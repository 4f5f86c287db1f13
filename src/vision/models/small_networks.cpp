#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/sharded.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include "vision/models/networks.h"

namespace lockstep::vision {

Forward add_small_network(torch::nn::Module& root, const ModelCard& card, double drop_prob) {
  std::int64_t channels = card.channels;
  std::int64_t height = card.height;
  std::int64_t width = card.width;
  std::vector<std::int64_t> widths{256, 128, std::ssize(card.classes)};
  std::vector<std::pair<torch::nn::Conv2d, torch::nn::BatchNorm2d>> blocks;
  if (card.architecture == "cnn") {
    if (height < 4 || width < 4) {
      throw UsageError(fmt::format("cnn cannot pool {}x{} images twice", height, width),
                       "use --model-arch mlp");
    }
    for (const std::int64_t wider : {32, 64}) {
      const std::size_t number = blocks.size() + 1;
      torch::nn::Conv2d conv(torch::nn::Conv2dOptions(channels, wider, 3).padding(1));
      conv->weight.set_data(conv->weight.detach().to(at::MemoryFormat::ChannelsLast));
      root.register_module(fmt::format("conv{}", number), conv);
      blocks.emplace_back(
          conv, root.register_module(fmt::format("bn{}", number), torch::nn::BatchNorm2d(wider)));
      channels = wider;
      height /= 2;
      width /= 2;
    }
    widths.erase(widths.begin());
  }
  using Linear = Sharded<torch::nn::LinearImpl>;
  std::vector<std::shared_ptr<Linear>> linears;
  linears.reserve(widths.size());
  std::int64_t inputs = channels * height * width;
  for (const std::int64_t outputs : widths) {
    linears.emplace_back(
        root.register_module(fmt::format("fc{}", linears.size() + 1),
                             std::make_shared<Linear>(std::exchange(inputs, outputs), outputs)));
  }

  return [&root, blocks, linears, drop_prob](at::Tensor x) mutable {
    for (auto& [conv, norm] : blocks) x = at::max_pool2d(norm(conv(x)).relu_(), 2);
    x = x.flatten(1);
    for (std::size_t i = 0; i + 1 < linears.size(); ++i) {
      x = at::dropout(linears[i]->forward(x).relu_(), drop_prob, root.is_training());
    }
    return linears.back()->forward(x);
  };
}

}  // namespace lockstep::vision
