#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/sharded.h>
#include <torch/nn/init.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include "base/text.h"
#include "vision/models/networks.h"

namespace lockstep::vision {
namespace {

namespace nn = torch::nn;

struct ConvShape {
  std::int64_t outputs;
  std::int64_t kernel;
  std::int64_t stride;
};

/// A convolution and its batch norm.
struct Unit {
  nn::Conv2d conv;
  nn::BatchNorm2d norm;

  at::Tensor operator()(const at::Tensor& x) { return norm(conv(x)); }
};

Unit add_unit(nn::Module& parent, const std::string& conv_name, const std::string& norm_name,
              std::int64_t inputs, const ConvShape& shape) {
  nn::Conv2d conv(nn::Conv2dOptions(inputs, shape.outputs, shape.kernel)
                      .stride(shape.stride)
                      .padding(shape.kernel / 2)
                      .bias(false));
  nn::init::kaiming_normal_(conv->weight, 0, torch::kFanOut, torch::kReLU);
  conv->weight.set_data(conv->weight.detach().to(at::MemoryFormat::ChannelsLast));
  return {parent.register_module(conv_name, conv),
          parent.register_module(norm_name, nn::BatchNorm2d(shape.outputs))};
}

nn::Module& add_group(nn::Module& parent, const std::string& name) {
  return *parent.register_module(name, std::make_shared<nn::Module>("Sequential"));
}

class Block : public nn::Module {
 public:
  /// Sets `channels`, the block's inputs, to its outputs.
  Block(std::int64_t& channels, std::int64_t width, std::int64_t stride, bool bottleneck) {
    using Shapes = std::vector<ConvShape>;
    const Shapes shapes = bottleneck ? Shapes{{width, 1, 1}, {width, 3, stride}, {4 * width, 1, 1}}
                                     : Shapes{{width, 3, stride}, {width, 3, 1}};
    const std::int64_t inputs = channels;
    for (const ConvShape& shape : shapes) {
      const std::string number = std::to_string(units_.size() + 1);
      units_.push_back(add_unit(*this, "conv" + number, "bn" + number, channels, shape));
      channels = shape.outputs;
    }
    if (stride != 1 || inputs != channels) {
      downsample_ =
          add_unit(add_group(*this, "downsample"), "0", "1", inputs, {channels, 1, stride});
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = units_.front()(input);
    for (std::size_t i = 1; i < units_.size(); ++i) x = units_[i](x.relu_());
    return x.add_(downsample_ ? (*downsample_)(input) : input).relu_();
  }

 private:
  std::vector<Unit> units_;
  std::optional<Unit> downsample_;
};

}  // namespace

std::string guess_resnet(const std::function<bool(const std::string&)>& has) {
  const bool bottleneck = has("layer1.0.conv3.weight");
  std::string guess = bottleneck ? "resnet50" : "resnet18";
  for (const ResNetDepth& depth : kResNets) {
    if (depth.bottleneck == bottleneck &&
        has(fmt::format("layer3.{}.conv1.weight", depth.blocks[2] - 1))) {
      guess = depth.name;
    }
  }
  return guess;
}

Forward add_resnet(nn::Module& root, const ModelCard& card) {
  const auto* const depth = std::ranges::find_if(
      kResNets, [&](const ResNetDepth& one) { return card.architecture == one.name; });
  if (depth == kResNets.end()) {
    throw UsageError(fmt::format("there is no architecture '{}'", card.architecture),
                     "use one of " + join(architectures(), ", "));
  }
  std::int64_t channels = 64;
  Unit stem = add_unit(root, "conv1", "bn1", 3, {channels, 7, 2});
  std::vector<std::shared_ptr<Sharded<Block>>> blocks;
  for (unsigned stage = 0; stage < depth->blocks.size(); ++stage) {
    nn::Module& layer = add_group(root, fmt::format("layer{}", stage + 1));
    for (int i = 0; i < depth->blocks.at(stage); ++i) {
      blocks.push_back(layer.register_module(
          std::to_string(i),
          std::make_shared<Sharded<Block>>(channels, 64U << stage, stage > 0 && i == 0 ? 2 : 1,
                                           depth->bottleneck)));
    }
  }
  nn::Linear head = root.register_module("fc", nn::Linear(channels, std::ssize(card.classes)));

  return [stem, blocks, head](const at::Tensor& images) mutable {
    at::Tensor x = at::max_pool2d(stem(images).relu_(), 3, 2, 1);
    for (const auto& block : blocks) x = block->forward(x);
    return head(at::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  };
}

}  // namespace lockstep::vision
