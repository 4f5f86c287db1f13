#pragma once
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "run/mlflow/server.h"

namespace lockstep::mlflow {

/// No usable answer came, and the same call may work later.
struct Unavailable : std::runtime_error {
  explicit Unavailable(const std::string& reason, double seconds = 0)
      : std::runtime_error(reason), retry_after(seconds) {}
  double retry_after;  ///< The seconds that the server asked for, or 0.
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

struct Run {
  std::string id{};
  std::string experiment_id{};
  std::string artifact_uri{};
  Pairs params{};
};

/// Unix milliseconds.
[[nodiscard]] std::int64_t now_ms();

/// MLflow's REST API. Calls throw Unavailable or Rejected, whose texts
/// hold no credentials. For one thread.
///
///     Client client(*server_from(env));
///     const Run run = client.create_run(client.experiment_id(target_from(env)), "sweep",
///     now_ms()); client.set_status(run.id, "FINISHED", now_ms());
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

  /// Stores `file` under its own name, through the server or in a directory that the run names.
  /// Throws Error if it cannot be read.
  void upload(const Run& run, const Path& file);
  /// Makes `artifact` a new version of the registered model, creating that if need be.
  void register_model(const Run& run, const std::string& name, const std::string& artifact);
  /// Azure ML's tokens expire, and one that is still good buys the next.
  void renew_azure_token(const std::string& experiment_id, const std::string& run_id);

 private:
  nlohmann::json call(http::Request request);
  http::Reply send(const http::Request& request);
  nlohmann::json get(const std::string& path);
  nlohmann::json post(const std::string& path, const nlohmann::json& body);
  [[nodiscard]] std::string fit_to_show(std::string text) const;

  Server server_;
  Cancelled cancelled_;
  std::vector<std::string> secrets_;
  bool was_well_ = false;  ///< At its last answer.
};

}  // namespace lockstep::mlflow
