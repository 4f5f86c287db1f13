#include "run/mlflow/server.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <fstream>
#include <map>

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

/// The [mlflow] section of ~/.mlflow/credentials, as Python's configparser reads it.
std::map<std::string, std::string> stored_credentials(const Environment& env) {
  const Path home = variable(env, "HOME");
  if (home.empty()) return {};
  std::map<std::string, std::map<std::string, std::string>> sections;
  std::string section;
  std::ifstream file(home / ".mlflow" / "credentials");
  for (std::string text; std::getline(file, text);) {
    const std::string_view line = trim(text);
    const std::size_t mark = line.find_first_of("=:");
    if (line.starts_with('[')) {
      section = line.substr(1, line.rfind(']') - 1);
    } else if (mark != std::string_view::npos && !line.starts_with('#') && !line.starts_with(';')) {
      std::string value(trim(line.substr(mark + 1)));
      for (auto at = value.find("%%"); at != std::string::npos; at = value.find("%%", at + 1)) {
        value.erase(at, 1);
      }
      sections[section][to_lower(trim(line.substr(0, mark)))] = value;
    }
  }
  sections["mlflow"].merge(sections["DEFAULT"]);
  return sections["mlflow"];
}

/// The address and the credentials for it. Nothing if `uri` is no server's address.
std::optional<Server> server_at(const std::string& uri, const Environment& env) {
  const std::size_t mark = uri.find("://");
  const std::string scheme = mark == std::string::npos ? "" : to_lower(uri.substr(0, mark));
  std::string address = scheme.empty() ? "" : uri.substr(mark + 3);
  Server server{.is_azure = scheme == "azureml", .credentials = take_credentials(address)};
  address.erase(std::min(address.find_first_of("?#"), address.size()));
  address.erase(address.find_last_not_of('/') + 1);
  if (address.empty() || (scheme != "http" && scheme != "https" && !server.is_azure)) {
    return std::nullopt;
  }
  server.uri = scheme + "://" + address;
  server.base = server.is_azure ? "https://" + address : server.uri;

  // The file is for no server in particular. Azure ML takes only its token.
  std::map<std::string, std::string> stored;
  if (!server.is_azure && server.credentials.user.empty()) stored = stored_credentials(env);
  const auto given = [&](const std::string& name) {
    const std::string value = variable(env, name);
    return value.empty() ? stored[to_lower(name)] : value;
  };
  const std::string user = given("MLFLOW_TRACKING_USERNAME");
  const std::string password = given("MLFLOW_TRACKING_PASSWORD");
  if (!user.empty() && !password.empty()) server.credentials = {user, password};
  server.credentials.bearer_token = trimmed(env, "MLFLOW_TRACKING_TOKEN");
  return server;
}

}  // namespace

std::string workspace_from(const Environment& env) { return trimmed(env, "MLFLOW_WORKSPACE"); }

std::optional<Server> server_from(const Environment& env) {
  const std::string uri = trimmed(env, kUriVariable);
  if (uri.empty()) return std::nullopt;
  const std::optional<Server> tracking = server_at(uri, env);
  if (!tracking) {
    throw UsageError(fmt::format("{} is not the address of a server", kUriVariable),
                     "start it with http://, https:// or azureml://; `mlflow server` serves a "
                     "local store");
  }
  Server server = *tracking;
  const std::string registry_uri = trimmed(env, "MLFLOW_REGISTRY_URI");
  if (const auto registry = registry_uri.empty() ? tracking : server_at(registry_uri, env)) {
    server.registry_base = registry->base;
    server.registry_credentials = registry->credentials;
  }
  server.workspace = workspace_from(env);
  server.follows_redirects =
      options::read_bool(trimmed(env, "MLFLOW_ALLOW_HTTP_REDIRECTS")) != false;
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
