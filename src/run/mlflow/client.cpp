#include "run/mlflow/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/hash.h"
#include "base/secrets.h"
#include "base/text.h"
#include "run/files/json_file.h"
#include "run/mlflow/limits.h"

namespace lockstep::mlflow {
namespace {

using Json = nlohmann::json;

constexpr const char* kExists = "RESOURCE_ALREADY_EXISTS";
constexpr const char* kMissing = "RESOURCE_DOES_NOT_EXIST";
constexpr std::size_t kMostCharactersShown = 300;
constexpr int kQuickRepeats = 2;
constexpr std::chrono::milliseconds kQuickPause{400};
// Short, since finding the one entry that causes a 500 takes many failing requests.
constexpr std::chrono::milliseconds kPauseAfterFault{40};
constexpr const char* kApi = "/api/2.0/mlflow/";

/// Null unless every name on the way is there.
const Json& member(const Json& json, std::initializer_list<const char*> names) {
  static const Json none;
  const Json* found = &json;
  for (const char* name : names) {
    if (!found->contains(name)) return none;
    found = &found->at(name);
  }
  return *found;
}

std::string text_at(const Json& json, std::initializer_list<const char*> names) {
  const Json& found = member(json, names);
  return found.is_string() ? found.get<std::string>() : "";
}

std::string required_at(const Json& json, std::initializer_list<const char*> names) {
  std::string text = text_at(json, names);
  if (text.empty()) throw Unavailable(fmt::format("its answer has no {}", *std::rbegin(names)));
  return text;
}

/// Protocol buffers write a 64-bit number as a string, and MLflow's own server as a number.
std::int64_t number_at(const Json& json, const char* name) {
  const Json& found = member(json, {name});
  return found.is_number_integer() ? found.get<std::int64_t>()
                                   : parse_int(text_at(json, {name})).value_or(0);
}

Pairs read_pairs(const Json& list) {
  Pairs pairs;
  for (const Json& pair : list) pairs[text_at(pair, {"key"})] = text_at(pair, {"value"});
  return pairs;
}

Json pair_list(const Pairs& pairs) {
  Json list = Json::array();
  for (const auto& [key, value] : pairs) list.push_back({{"key", key}, {"value", value}});
  return list;
}

Run read_run(const Json& json) {
  Run run{.id = required_at(json, {"info", "run_id"}),
          .experiment_id = text_at(json, {"info", "experiment_id"}),
          .artifact_uri = text_at(json, {"info", "artifact_uri"}),
          .params = read_pairs(member(json, {"data", "params"}))};
  run.artifact_uri.erase(run.artifact_uri.find_last_not_of('/') + 1);
  for (const Json& metric : member(json, {"data", "metrics"})) {
    run.latest[text_at(metric, {"key"})] = {number_at(metric, "step"),
                                            number_at(metric, "timestamp")};
  }
  return run;
}

http::Request posting(std::string url, const Json& body) {
  return {.method = "POST",
          .url = std::move(url),
          .headers = {"Content-Type: application/json"},
          .body = json_line(body)};
}

/// MLflow's form of an error, or Azure ML's.
std::string error_message(const Json& json) {
  for (const std::string& text :
       {text_at(json, {"message"}), text_at(json, {"Error", "Message"}),
        text_at(json, {"error", "message"}), text_at(json, {"error_code"})}) {
    if (!text.empty()) return text;
  }
  return {};
}

/// The part of a URI after its scheme and any host.
std::string path_of(const std::string& uri) {
  const std::size_t rest = uri.find(':') + 1;
  const std::size_t path = uri.compare(rest, 2, "//") == 0 ? uri.find('/', rest + 2) : rest;
  return uri.substr(std::min(path, uri.size()));
}

/// Where an artifact URI's files are put. Empty if no artifact server has them.
std::string artifact_address(const std::string& uri, const std::string& tracking_base) {
  if (uri.starts_with("http://") || uri.starts_with("https://")) return uri;
  constexpr std::string_view kScheme = "mlflow-artifacts:";
  if (!uri.starts_with(kScheme)) return {};
  const std::string path = path_of(uri);
  const std::string host = uri.substr(kScheme.size(), uri.size() - kScheme.size() - path.size());
  // With a host, the scheme and any path prefix are still the tracking server's.
  const std::string base = host.size() <= 2 ? tracking_base
                                            : tracking_base.substr(0, tracking_base.find("//")) +
                                                  host + path_of(tracking_base);
  return base + "/api/2.0/mlflow-artifacts/artifacts" + path;
}

std::string escape_path(const std::string& path) {
  std::vector<std::string> parts = split(path, '/');
  for (std::string& part : parts) part = http::escape(part);
  return join(parts, "/");
}

void store_in_directory(const Path& store, const Artifact& artifact) {
  const Path target = store / artifact.path;
  make_directories(target.parent_path());
  if (artifact.file.empty()) return replace_file(target, artifact.text);
  copy_file(artifact.file, target, std::filesystem::copy_options::overwrite_existing);
}

}  // namespace

std::int64_t now_ms() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

Client::Client(Server server, Cancelled cancelled)
    : server_(std::move(server)), cancelled_(std::move(cancelled)) {
  for (const auto& [user, password, token] : {server_.credentials, server_.registry_credentials}) {
    // A user with no password is a token.
    secrets_.insert(secrets_.end(), {user.empty() ? "" : base64(user + ':' + password),
                                     password.empty() ? user : password, token});
  }
}

// A server may quote the request's headers in its error.
std::string Client::fit_to_show(std::string text) const {
  text.resize(std::min<std::size_t>(text.size(), 1U << 16U));
  for (const std::string& secret : secrets_) {
    if (secret.empty()) continue;
    for (auto at = text.find(secret); at != std::string::npos; at = text.find(secret, at + 3)) {
      text.replace(at, secret.size(), "***");
    }
  }
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, ' ');
  return cut_to(trim(redact("", text)), kMostCharactersShown);
}

// One hiccup of a busy server is no outage, and must not undo the calls that came before it.
http::Reply Client::send(http::Request request) {
  if (cancelled_) {
    request.cancelled = [this, began = std::chrono::steady_clock::now()] {
      return cancelled_(began);
    };
    if (request.cancelled()) throw Unavailable("the time for it ran out");
  }
  if (!server_.workspace.empty()) {
    request.headers.push_back("X-MLFLOW-WORKSPACE: " + http::escape(server_.workspace));
  }
  request.tls = server_.tls;
  request.patience = server_.patience;
  request.follow_redirects = server_.follows_redirects;
  const bool may_repeat = std::exchange(was_well_, false) && !request.url.ends_with("/create");
  for (int repeats = may_repeat ? kQuickRepeats : 0;; --repeats) {
    try {
      http::Reply reply = http::send(request);
      was_well_ = reply.status < 500 && reply.status != 429;
      // After a gateway's 502 or 504, the server behind it may have done what was asked.
      const bool is_hiccup = reply.status == 429 || reply.status == 500 || reply.status == 503;
      if (!is_hiccup || repeats == 0 || reply.headers.contains("retry-after")) return reply;
      std::this_thread::sleep_for((reply.status == 500 ? kPauseAfterFault : kQuickPause) / repeats);
    } catch (const http::NoReply& error) {
      throw Unavailable(fit_to_show(error.what()));
    }
  }
}

Json Client::read(http::Reply reply, bool may_be_empty) const {
  Json json = parse_shallow_json(reply.body);
  if (reply.status / 100 == 2) {
    if (json.is_object() || (reply.body.empty() && may_be_empty)) return json;
    throw Unavailable("its answer is not MLflow's");
  }
  const std::string message = error_message(json);
  const bool is_page = trim(reply.body).starts_with('<');
  const std::string detail = fit_to_show(message.empty() && !is_page ? reply.body : message);
  const std::string reason =
      fmt::format("it answered {}{}{}", reply.status, detail.empty() ? "" : ": ", detail);
  const std::string code = text_at(json, {"error_code"});
  // Anything else may be a proxy's word, or be mended by other credentials.
  const bool refused = reply.status == 400 || reply.status == 409 || reply.status == 422;
  if ((refused && !message.empty()) || reply.status == 413 || code == kMissing) {
    throw Rejected(reason, code);
  }
  const auto pause = static_cast<double>(parse_int(reply.headers["retry-after"]).value_or(0));
  if (reply.status == 500 && pause == 0) throw ServerFault(reason);
  throw Unavailable(reason, pause);
}

// A server without workspaces may ignore the header, and log to its one store.
void Client::check_workspace() {
  if (has_checked_workspace_ || server_.workspace.empty() || server_.workspace == "default") return;
  for (const char* endpoint : {"server-info", "server-features"}) {
    http::Reply reply = send(
        {.url = server_.base + "/api/3.0/mlflow/" + endpoint, .credentials = server_.credentials});
    if (reply.status == 404 &&
        text_at(parse_shallow_json(reply.body), {"error_code"}) != kMissing) {
      continue;
    }
    has_checked_workspace_ = member(read(std::move(reply), false), {"workspaces_enabled"}) == true;
    break;
  }
  if (has_checked_workspace_) return;
  throw Rejected(fmt::format("it has no workspaces, and MLFLOW_WORKSPACE names {}",
                             fit_to_show(server_.workspace)),
                 "");
}

Json Client::call(http::Request request) {
  check_workspace();
  const bool may_be_empty = request.method != "GET";
  request.credentials = server_.credentials;
  return read(send(std::move(request)), may_be_empty);
}

Json Client::get(const std::string& path) { return call({.url = server_.base + kApi + path}); }

Json Client::post(const std::string& path, const Json& body) {
  return call(posting(server_.base + kApi + path, body));
}

/// The request's url is what follows the API's prefix.
Json Client::call_registry(http::Request request) {
  if (server_.registry_base.empty()) {
    throw Rejected("MLFLOW_REGISTRY_URI is not the address of a server", "");
  }
  request.url = server_.registry_base + kApi + request.url;
  if (server_.registry_base == server_.base) return call(std::move(request));
  request.credentials = server_.registry_credentials;
  return read(send(std::move(request)), false);
}

std::string Client::experiment_id(const Target& target) {
  if (target.experiment_name.empty()) {
    return target.experiment_id.empty() ? "0" : target.experiment_id;
  }
  const std::string name = cut_to(target.experiment_name, kLongestExperimentName);
  const auto look_up = [&] {
    return required_at(get("experiments/get-by-name?experiment_name=" + http::escape(name)),
                       {"experiment", "experiment_id"});
  };
  try {
    return look_up();
  } catch (const Rejected& error) {
    if (error.code != kMissing) throw;
  }
  try {
    return required_at(post("experiments/create", {{"name", name}}), {"experiment_id"});
  } catch (const Rejected& error) {
    if (error.code != kExists) throw;
  }
  return look_up();  // Another job was quicker.
}

Run Client::create_run(const std::string& experiment_id, const std::string& name,
                       std::int64_t start_ms, const Pairs& tags) {
  return read_run(member(post("runs/create", {{"experiment_id", experiment_id},
                                              {"run_name", cut_to(name, kLongestRunName)},
                                              {"start_time", start_ms},
                                              {"tags", pair_list(tags)}}),
                         {"run"}));
}

std::optional<Run> Client::get_run(const std::string& run_id) {
  try {
    const Json reply = get("runs/get?run_id=" + http::escape(run_id));
    if (text_at(reply, {"run", "info", "lifecycle_stage"}) == "deleted") return std::nullopt;
    return read_run(member(reply, {"run"}));
  } catch (const Rejected& error) {
    if (error.code != kMissing) throw;
    return std::nullopt;
  }
}

std::optional<Run> Client::find_run(const std::string& experiment_id, const std::string& tag,
                                    const std::string& value) {
  const Json reply = post("runs/search", {{"experiment_ids", Json::array({experiment_id})},
                                          {"filter", fmt::format("tags.`{}` = '{}'", tag, value)},
                                          {"max_results", 1}});
  const Json& runs = member(reply, {"runs"});
  return runs.empty() ? std::nullopt : std::optional(read_run(runs.front()));
}

void Client::set_status(const std::string& run_id, const std::string& status, std::int64_t end_ms) {
  Json body = {{"run_id", run_id}, {"status", status}};
  if (end_ms != 0) body["end_time"] = end_ms;
  post("runs/update", body);
}

void Client::log_batch(const std::string& run_id, const char* kind, const Json& items) {
  post("runs/log-batch", {{"run_id", run_id}, {kind, items}});
}

void Client::upload(const Run& run, const Artifact& artifact) {
  const std::string& uri = run.artifact_uri;
  if (uri.starts_with('/')) return store_in_directory(uri, artifact);
  if (uri.starts_with("file:")) return store_in_directory(http::unescape(path_of(uri)), artifact);
  http::Request put{.method = "PUT",
                    .headers = {"Content-Type: application/octet-stream"},
                    .body = artifact.text,
                    .file = artifact.file};
  if (server_.is_azure && uri.starts_with("azureml:")) {
    put.url = reserve_azure_blob(run, artifact.path);  // It is signed, and needs no credentials.
    put.headers.insert(put.headers.end(),
                       {"x-ms-blob-type: BlockBlob", "x-ms-version: 2021-08-06"});
    read(send(std::move(put)), true);
    return;
  }
  const std::string store = artifact_address(uri, server_.base);
  if (store.empty()) {
    throw Rejected(fmt::format("its artifact store, {}, is not behind an artifact server",
                               fit_to_show(uri.substr(0, uri.find(':')))),
                   "");
  }
  put.url = store + '/' + escape_path(artifact.path);
  put_to_artifact_server(std::move(put));
}

// MLflow's client gives every artifact server the tracking server's credentials. Here one on
// another host gets them only if it asks, and not in clear if the tracking server has TLS.
void Client::put_to_artifact_server(http::Request put) {
  if (!http::is_same_origin(server_.base, put.url)) {
    http::Reply reply = send(put);
    const bool is_less_safe = server_.base.starts_with("https:") && !put.url.starts_with("https:");
    if ((reply.status != 401 && reply.status != 403) || is_less_safe) {
      read(std::move(reply), true);
      return;
    }
  }
  call(std::move(put));
}

std::string Client::create_model_version(const Run& run, const std::string& name,
                                         const std::string& path, const Pairs& tags) {
  try {
    call_registry(posting("registered-models/create", {{"name", name}}));
  } catch (const Rejected& error) {
    if (error.code != kExists && error.code != "ALREADY_EXISTS") throw;
  }
  const Json version = {{"name", name},
                        {"source", run.artifact_uri + '/' + path},
                        {"run_id", run.id},
                        {"tags", pair_list(tags)}};
  return fit_to_show(text_at(call_registry(posting("model-versions/create", version)),
                             {"model_version", "version"}));
}

std::optional<std::string> Client::find_model_version(const Run& run, const std::string& name,
                                                      const Pairs& tags) {
  const std::string filter = http::escape(fmt::format("run_id='{}'", run.id));
  const Json reply = call_registry({.url = "model-versions/search?filter=" + filter});
  for (const Json& version : member(reply, {"model_versions"})) {
    const Pairs has = read_pairs(member(version, {"tags"}));
    if (text_at(version, {"name"}) == name && std::ranges::includes(has, tags)) {
      return fit_to_show(text_at(version, {"version"}));
    }
  }
  return std::nullopt;
}

/// The workspace's address in the run history service, which has one version whatever MLflow's is.
std::string Client::azure_history() const {
  const std::string& base = server_.base;
  const std::size_t service = base.find("/mlflow/v");
  const std::size_t scope = base.find("/subscriptions/", service);
  if (scope == std::string::npos) throw Rejected("its address names no Azure ML workspace", "");
  return base.substr(0, service) + "/history/v1.0" + base.substr(scope);
}

// As Azure ML's plug-in does it. The artifact URI ends in /experiments/E/runs/R/artifacts.
std::string Client::reserve_azure_blob(const Run& run, const std::string& path) {
  const std::string& uri = run.artifact_uri;
  const std::string name = uri + '/' + path;
  if (azure_blobs_.contains(name)) return azure_blobs_.at(name);
  const std::size_t experiment = uri.rfind("/experiments/");
  if (experiment == std::string::npos || !uri.ends_with("/artifacts")) {
    throw Rejected("the run's artifact URI is not one of a workspace: " + fit_to_show(uri), "");
  }
  const Json reply = call(posting(azure_history() + uri.substr(experiment) + "/batch/metadata",
                                  {{"paths", Json::array({{{"path", path}}})}}));
  std::string address = text_at(reply, {"artifactContentInformation", path.c_str(), "contentUri"});
  if (!address.starts_with("https://")) {
    const std::string reason = error_message(member(reply, {"errors", path.c_str()}));
    throw Rejected(fmt::format("it gave no address for {}: {}", path, fit_to_show(reason)), "");
  }
  return azure_blobs_[name] = std::move(address);
}

void Client::renew_azure_token(const std::string& experiment_id, const std::string& run_id) {
  const Json reply = call({.url = fmt::format("{}/experimentids/{}/runs/{}/token", azure_history(),
                                              http::escape(experiment_id), http::escape(run_id))});
  secrets_.push_back(server_.credentials.bearer_token = required_at(reply, {"token"}));
}

}  // namespace lockstep::mlflow
