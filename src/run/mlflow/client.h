#pragma once
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "run/mlflow/server.h"

namespace lockstep::mlflow {

/// No usable answer came, and the same call may work later.
struct Unavailable : std::runtime_error {
  explicit Unavailable(const std::string& reason, double seconds = 0)
      : std::runtime_error(reason), retry_after(seconds) {}
  double retry_after;  ///< The seconds that the server asked for, or 0.
};

/// The answer was 500. Either the server is broken, or this one call makes it fail.
struct ServerFault : Unavailable {
  using Unavailable::Unavailable;
};

/// The server understood the call and refused it.
struct Rejected : std::runtime_error {
  Rejected(const std::string& reason, std::string error_code)
      : std::runtime_error(reason), code(std::move(error_code)) {}
  std::string code;
};

using Pairs = std::map<std::string, std::string>;
/// Whether to give up the request that began at that time.
using Cancelled = std::function<bool(std::chrono::steady_clock::time_point)>;

/// When a value was logged: its step, and Unix milliseconds.
using Moment = std::pair<std::int64_t, std::int64_t>;

struct Run {
  std::string id{};
  std::string experiment_id{};
  std::string artifact_uri{};
  Pairs params{};
  std::map<std::string, Moment> latest{};  ///< Of each metric, by its key.
};

/// A file to be stored with a run.
struct Artifact {
  std::string path{};  ///< Beneath the run's artifacts.
  Path file{};
  std::string text{};  ///< The content, if there is no `file`.
};

/// Unix milliseconds.
[[nodiscard]] std::int64_t now_ms();

/// MLflow's REST API. Calls throw Unavailable or Rejected, whose texts
/// hold no credentials. For one thread.
///
///     Client client(*server_from(env));
///     const std::string experiment = client.experiment_id(target_from(env));
///     const Run run = client.create_run(experiment, "sweep", now_ms());
///     client.set_status(run.id, "FINISHED", now_ms());
class Client {
 public:
  /// A call ends with Unavailable within a second of `cancelled` turning true.
  explicit Client(Server server, Cancelled cancelled = {});

  [[nodiscard]] const Server& server() const { return server_; }

  /// By name, creating it if need be; else the target's id; else the default experiment's.
  [[nodiscard]] std::string experiment_id(const Target& target);
  Run create_run(const std::string& experiment_id, const std::string& name, std::int64_t start_ms,
                 const Pairs& tags = {});
  /// Nothing if there is no such run, or it was deleted.
  [[nodiscard]] std::optional<Run> get_run(const std::string& run_id);
  /// Requires a tag and a value without quotes.
  [[nodiscard]] std::optional<Run> find_run(const std::string& experiment_id,
                                            const std::string& tag, const std::string& value);
  /// "RUNNING", or with the time of the end "FINISHED", "FAILED" or "KILLED".
  void set_status(const std::string& run_id, const std::string& status, std::int64_t end_ms = 0);
  /// One request with `items` as its "metrics", "params" or "tags". BatchSender keeps the limits.
  void log_batch(const std::string& run_id, const char* kind, const nlohmann::json& items);

  /// Stores it where the run says: with an artifact server, in Azure ML's storage or in a
  /// directory. Throws Error if its file cannot be read.
  void upload(const Run& run, const Artifact& artifact);
  /// The same, under the file's own name.
  void upload(const Run& run, const Path& file) {
    upload(run, Artifact{.path = file.filename(), .file = file});
  }

  /// Makes the run's artifact directory `path` a new version of the registered model `name`,
  /// creating that if need be. Returns the version.
  std::string create_model_version(const Run& run, const std::string& name, const std::string& path,
                                   const Pairs& tags);
  /// The version of `name` that came from this run and has all of `tags`, if there is one.
  [[nodiscard]] std::optional<std::string> find_model_version(const Run& run,
                                                              const std::string& name,
                                                              const Pairs& tags);

  /// Azure ML's tokens expire, and one that is still good buys the next.
  void renew_azure_token(const std::string& experiment_id, const std::string& run_id);

 private:
  http::Reply send(http::Request request);
  /// Throws unless `reply` is a success.
  nlohmann::json read(http::Reply reply, bool may_be_empty) const;
  nlohmann::json call(http::Request request);
  nlohmann::json get(const std::string& path);
  nlohmann::json post(const std::string& path, const nlohmann::json& body);
  nlohmann::json call_registry(http::Request request);
  void check_workspace();
  void put_to_artifact_server(http::Request put);
  [[nodiscard]] std::string azure_history() const;
  [[nodiscard]] std::string reserve_azure_blob(const Run& run, const std::string& path);
  [[nodiscard]] std::string fit_to_show(std::string text) const;

  Server server_;
  Cancelled cancelled_;
  std::vector<std::string> secrets_;
  bool was_well_ = false;  ///< At its last answer.
  bool has_checked_workspace_ = false;
  Pairs azure_blobs_;  ///< The signed address of each artifact, which Azure ML gives only once.
};

}  // namespace lockstep::mlflow
