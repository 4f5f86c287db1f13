#include "run/mlflow/server.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"
#include "options/values.h"

namespace lockstep::mlflow {
namespace {

std::string trimmed(const Environment& env, const std::string& name) {
  return std::string(trim(variable(env, name)));
}

/// Takes "user:password@" off the front of `address`. A password is often pasted in unescaped.
http::Credentials take_credentials(std::string& address) {
  const std::size_t at = address.rfind('@');
  const std::size_t colon = std::min(address.find(':'), at);
  const std::size_t host_end = address.find_first_of("/?");
  const bool is_in_path =
      host_end < at &&
      (host_end < colon || parse_int(address.substr(colon + 1, host_end - colon - 1)));
  if (at == std::string::npos || is_in_path) return {};
  http::Credentials credentials{.user = http::unescape(address.substr(0, colon))};
  if (colon < at) credentials.password = http::unescape(address.substr(colon + 1, at - colon - 1));
  address.erase(0, at + 1);
  return credentials;
}

}  // namespace

std::optional<Server> server_from(const Environment& env) {
  const std::string uri = trimmed(env, kUriVariable);
  if (uri.empty()) return std::nullopt;
  const std::size_t mark = uri.find("://");
  const std::string scheme = mark == std::string::npos ? "" : to_lower(uri.substr(0, mark));
  std::string address = scheme.empty() ? "" : uri.substr(mark + 3);
  Server server{.is_azure = scheme == "azureml", .credentials = take_credentials(address)};
  address.erase(std::min(address.find_first_of("?#"), address.size()));
  address.erase(address.find_last_not_of('/') + 1);
  if (address.empty() || (scheme != "http" && scheme != "https" && !server.is_azure)) {
    throw UsageError(fmt::format("{} is not the address of a server", kUriVariable),
                     "start it with http://, https:// or azureml://; `mlflow server` serves a "
                     "local store");
  }
  server.uri = scheme + "://" + address;
  server.base = server.is_azure ? "https://" + address : server.uri;

  const std::string user = variable(env, "MLFLOW_TRACKING_USERNAME");
  const std::string password = variable(env, "MLFLOW_TRACKING_PASSWORD");
  if (!user.empty() && !password.empty()) server.credentials = {user, password};
  server.credentials.bearer_token = trimmed(env, "MLFLOW_TRACKING_TOKEN");
  server.tls = {.verify = options::read_bool(trimmed(env, "MLFLOW_TRACKING_INSECURE_TLS")) != true,
                .authorities = trimmed(env, "MLFLOW_TRACKING_SERVER_CERT_PATH"),
                .client_certificate = trimmed(env, "MLFLOW_TRACKING_CLIENT_CERT_PATH")};
  if (const auto seconds = parse_int(variable(env, "MLFLOW_HTTP_REQUEST_TIMEOUT"))) {
    server.patience = std::chrono::seconds(std::clamp<std::int64_t>(*seconds, 1, 3600));
  }
  return server;
}

Target target_from(const Environment& env) {
  return {.run_id = trimmed(env, "MLFLOW_RUN_ID"),
          .experiment_name = variable(env, "MLFLOW_EXPERIMENT_NAME"),
          .experiment_id = trimmed(env, "MLFLOW_EXPERIMENT_ID"),
          .parent_run_id = trimmed(env, "MLFLOW_PARENT_RUN_ID")};
}

}  // namespace lockstep::mlflow
