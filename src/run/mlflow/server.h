#pragma once
#include <chrono>
#include <optional>
#include <string>

#include "base/net/http.h"
#include "base/os/environment.h"

/// What MLflow's own environment variables and its credentials file say.
namespace lockstep::mlflow {

inline constexpr const char* kUriVariable = "MLFLOW_TRACKING_URI";

struct Server {
  std::string uri{};   ///< Without credentials or query, so it may be shown and stored.
  std::string base{};  ///< The same with http or https as its scheme.
  bool is_azure = false;
  http::Credentials credentials{};
  http::Tls tls{};
  std::chrono::seconds patience{30};
  std::string workspace{};
  bool follows_redirects = true;
  /// Like `base`, for the model registry. Empty if MLFLOW_REGISTRY_URI names no server.
  std::string registry_base{};
  http::Credentials registry_credentials{};
};

/// Nothing if MLFLOW_TRACKING_URI is unset or blank. Throws UsageError if it is no server's
/// address.
[[nodiscard]] std::optional<Server> server_from(const Environment& env);

/// From MLFLOW_WORKSPACE. Empty if there is none.
[[nodiscard]] std::string workspace_from(const Environment& env);

/// Where a run is to go. Any of these may be empty.
struct Target {
  std::string run_id{};  ///< An existing run to join.
  std::string experiment_name{};
  std::string experiment_id{};
  std::string parent_run_id{};  ///< From MLFLOW_PARENT_RUN_ID, which a sweep sets for its trials.

  [[nodiscard]] bool names_experiment() const {
    return !experiment_name.empty() || !experiment_id.empty();
  }
};

[[nodiscard]] Target target_from(const Environment& env);

}  // namespace lockstep::mlflow
