#pragma once
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "run/mlflow/client.h"
#include "run/mlflow/limits.h"

namespace lockstep::mlflow {

enum class Kind : std::uint8_t { kMetric, kParam, kTag };

struct Item {
  std::string name{};
  std::string text{};  ///< Of a parameter or tag.
  double value = 0;    ///< This and the rest are a metric's.
  std::int64_t time = 0;
  std::int64_t step = 0;
};

using Warn = std::function<void(const std::string&)>;
using HoldBack = std::function<void(const Item&)>;

/// Sends any number of items within a server's limits. Whatever the server refuses is narrowed down
/// and left out with a warning, so that no other item is lost with it. Whatever makes an otherwise
/// working server answer 500 is narrowed down too, and handed back.
class BatchSender {
 public:
  /// `client` and `keys` must outlive this object.
  BatchSender(Client& client, Keys& keys, Warn warn);

  [[nodiscard]] const Limits& limits() const { return limits_; }
  /// Gives keys to the names that have none, first to those that are legal as they are.
  void assign_keys(const std::vector<Item>& items);
  /// A parameter's value as it will be sent.
  [[nodiscard]] std::string fit_param(const Item& param);
  /// Throws Unavailable, after which the same items may be sent again.
  void send(const std::string& run_id, Kind kind, std::vector<Item> items,
            const HoldBack& hold_back);

 private:
  [[nodiscard]] nlohmann::json encode(Kind kind, const Item& item) const;
  /// What one call of `send` has learnt.
  struct Sending {
    const std::string& run_id;
    Kind kind;
    const HoldBack& hold_back;
    bool run_was_checked = false;
    bool writes_were_checked = false;
    std::map<std::string, int> faults{};  ///< By name.
  };

  void send_or_split(Sending& sending, std::span<Item> items);
  void split(Sending& sending, std::span<Item> items);
  void after_refusal(Sending& sending, std::span<Item> items, const std::string& reason);
  void after_fault(Sending& sending, std::span<Item> items, const std::string& reason);
  [[nodiscard]] bool make_plainer(Kind kind, Item& item);
  [[nodiscard]] bool is_given_up(Kind kind, const Item& item) const;
  void warn_once(const std::string& message);

  Client& client_;
  Keys& keys_;
  Warn warn_;
  Limits limits_;
  std::vector<std::string> refused_;  ///< In this call, for the warning.
  std::string refusal_;
  std::map<std::string, int> refusals_in_a_row_;
  std::set<std::string> said_;
};

}  // namespace lockstep::mlflow
