#include "run/mlflow/model/directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/text.h"
#include "base/version.h"
#include "run/files/json_file.h"

namespace lockstep::mlflow {
namespace {

constexpr const char* kPythonEnvironment = R"(python: "3.12"
build_dependencies:
- pip
dependencies:
- -r requirements.txt
)";
constexpr const char* kCondaEnvironment = R"(name: mlflow-env
channels:
- conda-forge
dependencies:
- python=3.12
- pip
- pip:
  - {}
)";
constexpr const char* kPythonFlavor = R"(  python_function:
    loader_module: {}
    code: code
    data: {}
    python_version: "3.12"
    env:
      conda: conda.yaml
      virtualenv: python_env.yaml
signature:
  inputs: null
  outputs: null
  params: '[{{"name": "logits", "type": "boolean", "default": false, "shape": null}}]'
)";
constexpr const char* kDescription = R"(artifact_path: {path}
run_id: {run_id}
model_uuid: "{uuid}"
utc_time_created: "{time}"
model_size_bytes: {size}
metadata:
  step: {step}
flavors:
  lockstep:
    lockstep_version: "{version}"
    format: safetensors
    data: {data}
)";

bool is_of_timm(const FinalWeights& weights) {
  return weights.metadata.at("architecture").starts_with("timm/");
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%F %T.000000", ::gmtime_r(&now, &parts));
  return text.data();
}

}  // namespace

bool has_python_loader(const FinalWeights& weights) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"mlp", "cnn", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"});
  const auto& metadata = weights.metadata;
  return metadata.contains("classes") && metadata.contains("preprocessing") &&
         metadata.contains("architecture") &&
         (is_of_timm(weights) || std::ranges::count(kKnown, metadata.at("architecture")) > 0);
}

std::vector<Artifact> model_directory(const std::string& run_id, const std::string& path,
                                      const FinalWeights& weights) {
  std::vector<Artifact> files{{.path = path + '/' + kModelFile, .file = weights.file}};
  const auto add = [&](const std::string& name, std::string_view text) {
    files.push_back({.path = path + '/' + name, .text = std::string(text)});
  };
  // A string in JSON is also one in YAML.
  std::string description = fmt::format(
      kDescription, fmt::arg("path", json_line(path)), fmt::arg("run_id", json_line(run_id)),
      fmt::arg("uuid", random_hex(16)), fmt::arg("time", utc_now()),
      fmt::arg("size", file_size(weights.file)), fmt::arg("step", weights.step),
      fmt::arg("version", version()), fmt::arg("data", kModelFile));
  if (has_python_loader(weights)) {
    // Python imports a name once, and one process may load the models of several releases.
    const std::string loader =
        "lockstep_classifier_" + sha256_hex(classifier_loader()).substr(0, 8);
    description += fmt::format(kPythonFlavor, loader, kModelFile);
    add("code/" + loader + ".py", classifier_loader());
    std::vector<std::string> packages{"mlflow", "numpy", "pandas", "pillow"};
    if (is_of_timm(weights)) packages.emplace_back("timm");
    add("requirements.txt", join(packages, "\n") + '\n');
    add("python_env.yaml", kPythonEnvironment);
    add("conda.yaml", fmt::format(kCondaEnvironment, join(packages, "\n  - ")));
  }
  add("MLmodel", description);
  return files;
}

}  // namespace lockstep::mlflow
