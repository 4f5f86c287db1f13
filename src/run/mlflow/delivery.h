#pragma once
#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "run/mlflow/batches.h"
#include "run/mlflow/client.h"
#include "run/mlflow/model/registration.h"
#include "run/mlflow/spool.h"

namespace lockstep::mlflow {

/// Azure ML uploads this folder of a job's working directory by itself.
inline constexpr const char* kAzureOutputs = "outputs";

/// Brings a server up to date with a spool. For one thread, and one of these for each spool.
class Delivery {
 public:
  /// Throws Error if the spool's state cannot be read.
  Delivery(Spool spool, Server server, Warn warn, Cancelled cancelled = {});

  /// Sends all that waits, and records how far it got. Throws Unavailable, Rejected if the server
  /// will not have the run, or Error; a later call goes on from there. Entries that were held back
  /// are tried again by the first call, and with the run's end.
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
  void send_items(Kind kind, std::vector<Item> items);
  void drop_stored(std::vector<Item>& points) const;
  void retry_held_back();
  void send_file(const std::string& name);
  void send_media(const Stored& stored);
  void send_model(const Ended& ended);

  Spool spool_;
  SpoolState state_;
  Client client_;
  Warn warn_;
  BatchSender batches_;
  std::optional<Run> run_;
  bool is_connected_ = false;
  bool retries_held_back_ = true;
  bool has_refused_media_ = false;
  // For the end that is being sent.
  std::set<std::string> uploaded_;
  std::optional<Registration> registration_;
  std::chrono::steady_clock::time_point next_renewal_;
};

/// Why entries wait although `catch_up` has returned.
inline constexpr const char* kHeldBackReason = "it answers 500 to some entries";

/// As "3 parameters, 12 metric values"; empty if nothing waits. Throws Error.
[[nodiscard]] std::string describe_unsent(const Spool& spool);

}  // namespace lockstep::mlflow
