#pragma once
#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "base/os/environment.h"
#include "base/os/files.h"

/// Files from the Hugging Face hub, in the cache that its Python client also uses.
namespace lockstep::vision {

struct HubModel {
  std::string repository;  ///< As "timm/resnet18.a1_in1k".
  std::string revision = "main";
};

/// "OWNER/NAME", perhaps with "@REVISION" after it and timm's "hf-hub:" before it; else nothing.
[[nodiscard]] std::optional<HubModel> parse_hub_model(std::string_view text);

struct Hub {
  std::string endpoint;
  Path cache;  ///< Empty if there is no home to put one in.
  std::string token;
  bool offline = false;
  std::chrono::seconds header_timeout{10};
  std::chrono::seconds download_timeout{10};
};

/// What the HF_* variables say, with the token file that they may name.
[[nodiscard]] Hub hub_from(const Environment& env);

/// The file's path in the cache; nothing if the model has no such file. Only a miss uses the
/// network, and of the processes that miss together one downloads.
/// Throws UsageError for a model that the hub lacks or withholds, and otherwise Error.
[[nodiscard]] std::optional<Path> fetch_from_hub(const Hub& hub, const HubModel& model,
                                                 const std::string& file);

}  // namespace lockstep::vision
