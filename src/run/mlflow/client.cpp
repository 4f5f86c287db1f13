#include "run/mlflow/client.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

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

Run read_run(const Json& json) {
  Run run{.id = required_at(json, {"info", "run_id"}),
          .experiment_id = text_at(json, {"info", "experiment_id"}),
          .artifact_uri = text_at(json, {"info", "artifact_uri"})};
  for (const Json& param : member(json, {"data", "params"})) {
    run.params[text_at(param, {"key"})] = text_at(param, {"value"});
  }
  return run;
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

std::string base64(const std::string& text) {
  std::vector<unsigned char> coded(((text.size() + 2) / 3 * 4) + 1);
  const int size =
      EVP_EncodeBlock(coded.data(), reinterpret_cast<const unsigned char*>(text.data()),
                      static_cast<int>(text.size()));
  return {coded.begin(), coded.begin() + size};
}

/// The part of a URI after its scheme and any host.
std::string path_of(const std::string& uri) {
  const std::size_t rest = uri.find(':') + 1;
  const std::size_t path = uri.compare(rest, 2, "//") == 0 ? uri.find('/', rest + 2) : rest;
  return uri.substr(std::min(path, uri.size()));
}

}  // namespace

std::int64_t now_ms() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

Client::Client(Server server, Cancelled cancelled)
    : server_(std::move(server)), cancelled_(std::move(cancelled)) {
  const auto& [user, password, token] = server_.credentials;
  secrets_ = {user.empty() ? "" : base64(user + ':' + password), password, token};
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
  return cut_to(trim(text), kMostCharactersShown);
}

// One hiccup of a busy server is no outage, and must not undo the calls that came before it.
http::Reply Client::send(const http::Request& request) {
  const bool may_repeat = std::exchange(was_well_, false) && !request.url.ends_with("/create");
  for (int repeats = may_repeat ? kQuickRepeats : 0;; --repeats) {
    try {
      http::Reply reply = http::send(request);
      was_well_ = reply.status < 500 && reply.status != 429;
      if (was_well_ || repeats == 0 || reply.headers.contains("retry-after")) return reply;
    } catch (const http::NoReply& error) {
      throw Unavailable(fit_to_show(error.what()));
    }
    std::this_thread::sleep_for(kQuickPause / repeats);
  }
}

Json Client::call(http::Request request) {
  if (cancelled_) {
    request.cancelled = [this, began = std::chrono::steady_clock::now()] {
      return cancelled_(began);
    };
    if (request.cancelled()) throw Unavailable("the time for it ran out");
  }
  request.credentials = server_.credentials;
  request.tls = server_.tls;
  request.patience = server_.patience;
  http::Reply reply = send(request);
  Json json = parse_shallow_json(reply.body);
  if (reply.status / 100 == 2) {
    if (json.is_object() || (reply.body.empty() && request.method != "GET")) return json;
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
  throw Unavailable(reason,
                    static_cast<double>(parse_int(reply.headers["retry-after"]).value_or(0)));
}

Json Client::get(const std::string& path) {
  return call({.url = server_.base + "/api/2.0/mlflow/" + path});
}

Json Client::post(const std::string& path, const Json& body) {
  return call(
      {.method = "POST", .url = server_.base + "/api/2.0/mlflow/" + path, .json = json_line(body)});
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
  Json list = Json::array();
  for (const auto& [key, value] : tags) list.push_back({{"key", key}, {"value", value}});
  return read_run(member(post("runs/create", {{"experiment_id", experiment_id},
                                              {"run_name", cut_to(name, kLongestRunName)},
                                              {"start_time", start_ms},
                                              {"tags", list}}),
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

void Client::upload(const Run& run, const Path& file) {
  const std::string& uri = run.artifact_uri;
  if (uri.starts_with('/') || uri.starts_with("file:")) {
    const Path store = uri.starts_with('/') ? uri : http::unescape(path_of(uri));
    make_directories(store);
    copy_file(file, store / file.filename(), std::filesystem::copy_options::overwrite_existing);
    return;
  }
  // Credentials go to the tracking server alone.
  const bool proxied = uri.starts_with("mlflow-artifacts:");
  if (!proxied && !uri.starts_with(server_.base + '/')) {
    throw Rejected(fmt::format("its artifact store, {}, is not behind the tracking server",
                               fit_to_show(uri.substr(0, uri.find(':')))),
                   "");
  }
  const std::string folder =
      proxied ? server_.base + "/api/2.0/mlflow-artifacts/artifacts" + path_of(uri) : uri;
  call({.method = "PUT", .url = folder + '/' + http::escape(file.filename()), .file = file});
}

void Client::register_model(const Run& run, const std::string& name, const std::string& artifact) {
  try {
    post("registered-models/create", {{"name", name}});
  } catch (const Rejected& error) {
    if (error.code != kExists) throw;
  }
  post("model-versions/create",
       {{"name", name}, {"source", run.artifact_uri + '/' + artifact}, {"run_id", run.id}});
}

void Client::renew_azure_token(const std::string& experiment_id, const std::string& run_id) {
  constexpr std::string_view kService = "/mlflow/v1.0";
  std::string history = server_.base;
  const std::size_t at = history.find(kService);
  if (at == std::string::npos) throw Rejected("its address has no /mlflow/v1.0", "");
  history.replace(at, kService.size(), "/history/v1.0");
  const Json reply = call({.url = fmt::format("{}/experimentids/{}/runs/{}/token", history,
                                              http::escape(experiment_id), http::escape(run_id))});
  secrets_.push_back(server_.credentials.bearer_token = required_at(reply, {"token"}));
}

}  // namespace lockstep::mlflow
