#pragma once
#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "run/mlflow/batches.h"
#include "run/mlflow/client.h"
#include "run/mlflow/spool.h"

namespace lockstep::mlflow {

inline constexpr const char* kModelFile = "model.safetensors";
/// Azure ML uploads this folder of a job's working directory by itself.
inline constexpr const char* kAzureOutputs = "outputs";

/// Brings a server up to date with a spool. For one thread, and one of these for each spool.
class Delivery {
 public:
  /// Throws Error if the spool's state cannot be read.
  Delivery(Spool spool, Server server, Warn warn, Cancelled cancelled = {});

  /// Sends all that waits, and records how far it got. Throws Unavailable, Rejected if the server
  /// will not have the run, or Error; a later call goes on from there.
  void catch_up();

  [[nodiscard]] const Spool& spool() const { return spool_; }
  /// The run's page, or its id where there is none. Empty before the server has the run.
  [[nodiscard]] std::string where() const;

 private:
  void connect();
  [[nodiscard]] Run create_run();
  void renew_token_if_due();
  void send(const Spool::Piece& piece);
  void send_start(const Began& began);
  void send_end(const Ended& ended);
  void send_model_and_files(const Ended& ended);

  Spool spool_;
  SpoolState state_;
  Client client_;
  Warn warn_;
  BatchSender batches_;
  std::optional<Run> run_;
  bool is_connected_ = false;
  std::set<std::string> uploaded_;  ///< For the end that is being sent.
  std::chrono::steady_clock::time_point next_renewal_;
};

/// As "12 values, the final status and 2 files"; empty if nothing waits. Throws Error.
[[nodiscard]] std::string describe_unsent(const Spool& spool);

}  // namespace lockstep::mlflow
