#pragma once
#include <array>
#include <string>
#include <vector>

namespace lockstep::vision {

inline constexpr int kLargestImageSize = 8192;

/// The architecture of a model that came from --model-file.
inline constexpr const char* kTorchScript = "torchscript";

struct ResNetDepth {
  const char* name;
  std::array<int, 4> blocks;  ///< In each stage.
  bool bottleneck;
};

inline constexpr auto kResNets = std::to_array<ResNetDepth>({{"resnet18", {2, 2, 2, 2}, false},
                                                             {"resnet34", {3, 4, 6, 3}, false},
                                                             {"resnet50", {3, 4, 6, 3}, true},
                                                             {"resnet101", {3, 4, 23, 3}, true},
                                                             {"resnet152", {3, 8, 36, 3}, true}});

[[nodiscard]] inline bool is_resnet(const std::string& name) { return name.starts_with("resnet"); }

[[nodiscard]] inline bool is_timm(const std::string& name) { return name.starts_with("timm/"); }

/// What --model-arch takes.
[[nodiscard]] inline std::vector<std::string> architectures() {
  std::vector<std::string> names{"mlp", "cnn"};
  for (const ResNetDepth& depth : kResNets) names.emplace_back(depth.name);
  names.emplace_back("timm/NAME");
  return names;
}

}  // namespace lockstep::vision
