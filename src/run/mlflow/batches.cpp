#include "run/mlflow/batches.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "run/files/json_file.h"
#include "run/mlflow/spool.h"

namespace lockstep::mlflow {
namespace {

using Json = nlohmann::json;

constexpr std::array kFields{"metrics", "params", "tags"};
constexpr std::array kNouns{"metric", "parameter", "tag"};
constexpr std::array<std::size_t, 2> kOlderParamLimits{500, 250};
// A server that caps the names of a run would otherwise be asked about each point of the rest.
constexpr int kRefusalsToGiveUp = 5;
// After so many single points of a name have failed, its failing batches are held back whole.
constexpr int kFaultsToStopSplitting = 8;
constexpr const char* kWriteCheckTag = "lockstep.last_server_error";

std::string shown(const std::string& name) { return json_line(cut_to(name, 80)); }

}  // namespace

BatchSender::BatchSender(Client& client, Keys& keys, Warn warn)
    : client_(client),
      keys_(keys),
      warn_(std::move(warn)),
      limits_(client.server().is_azure ? kAzureLimits : Limits{}) {}

void BatchSender::warn_once(const std::string& message) {
  if (said_.insert(message).second) warn_(message);
}

void BatchSender::assign_keys(const std::vector<Item>& items) {
  for (const bool only_legal : {true, false}) {
    for (const Item& item : items) {
      if (keys_.contains(item.name)) continue;
      if (only_legal && legal_key(item.name, limits_.key) != item.name) continue;
      if (const std::string& key = assign_key(keys_, item.name, limits_.key); key != item.name) {
        warn_once(fmt::format("in MLflow, {} is called {}", shown(item.name), shown(key)));
      }
    }
  }
}

std::string BatchSender::fit_param(const Item& param) {
  std::string text = cut_to(param.text, limits_.param_value);
  if (text.size() < param.text.size()) {
    warn_once(fmt::format("in MLflow, the parameter {} is cut to {} characters", shown(param.name),
                          limits_.param_value));
  }
  return text;
}

Json BatchSender::encode(Kind kind, const Item& item) const {
  if (kind == Kind::kTag) {
    return {{"key", legal_key(item.name, limits_.tag_key)},
            {"value", cut_to(item.text, limits_.tag_value)}};
  }
  const std::string& key = keys_.at(item.name);
  if (kind == Kind::kParam) return {{"key", key}, {"value", item.text}};
  return {
      {"key", key},
      {"value", std::isfinite(item.value) ? Json(item.value) : Json(spell_non_finite(item.value))},
      {"timestamp", item.time},
      {"step", item.step}};
}

void BatchSender::send(const std::string& run_id, Kind kind, std::vector<Item> items,
                       const HoldBack& hold_back) {
  std::erase_if(items, [&](const Item& item) { return is_given_up(kind, item); });
  if (kind != Kind::kTag) assign_keys(items);
  // With each name's points together, a refused name is found in a few requests.
  if (kind == Kind::kMetric) std::ranges::stable_sort(items, {}, &Item::name);
  Sending sending{.run_id = run_id, .kind = kind, .hold_back = hold_back};
  const std::size_t most = kind == Kind::kMetric ? limits_.metrics_in_batch : kMostPairsInBatch;
  for (std::span<Item> rest(items); !rest.empty();) {
    std::size_t count = 0;
    for (std::size_t bytes = 0; count < std::min(most, rest.size()); ++count) {
      bytes += json_line(encode(kind, rest[count])).size() + 1;
      if (bytes > kMostBytesInBatch && count > 0) break;
    }
    send_or_split(sending, rest.first(count));
    rest = rest.subspan(count);
  }
  if (refused_.empty()) return;
  const auto others = std::ssize(refused_) - 1;
  warn_(fmt::format("MLflow refused the {}{}, and has the rest: {}", refused_.front(),
                    others > 0 ? " and " + count_of(others, "other") : "", refusal_));
  refused_.clear();
}

void BatchSender::send_or_split(Sending& sending, std::span<Item> items) {
  const Kind kind = sending.kind;
  if (std::ranges::all_of(items, [&](const Item& item) { return is_given_up(kind, item); })) return;
  Json batch = Json::array();
  for (const Item& item : items) batch.push_back(encode(kind, item));
  try {
    client_.log_batch(sending.run_id, kFields.at(static_cast<std::size_t>(kind)), batch);
    for (const Item& item : items) refusals_in_a_row_.erase(item.name);
  } catch (const Rejected& error) {
    after_refusal(sending, items, error.what());
  } catch (const ServerFault& error) {
    after_fault(sending, items, error.what());
  }
}

void BatchSender::split(Sending& sending, std::span<Item> items) {
  send_or_split(sending, items.first(items.size() / 2));
  send_or_split(sending, items.subspan(items.size() / 2));
}

void BatchSender::after_fault(Sending& sending, std::span<Item> items, const std::string& reason) {
  // If the server cannot store even this, it is an outage, and the call throws.
  if (!std::exchange(sending.writes_were_checked, true)) {
    client_.log_batch(
        sending.run_id, "tags",
        Json::array({{{"key", kWriteCheckTag}, {"value", std::to_string(now_ms())}}}));
  }
  const std::string& name = items.front().name;
  const bool keeps_failing =
      name == items.back().name && sending.faults[name] >= kFaultsToStopSplitting;
  if (items.size() > 1 && !keeps_failing) return split(sending, items);
  ++sending.faults[name];
  for (const Item& item : items) sending.hold_back(item);
  const std::string what =
      fmt::format("{} {}", kNouns.at(static_cast<std::size_t>(sending.kind)), shown(name));
  if (!said_.insert("failing " + what).second) return;
  warn_(
      fmt::format("MLflow fails on the {}, which waits while the rest is sent: {}", what, reason));
}

void BatchSender::after_refusal(Sending& sending, std::span<Item> items,
                                const std::string& reason) {
  const Kind kind = sending.kind;
  if (!std::exchange(sending.run_was_checked, true) && !client_.get_run(sending.run_id)) {
    throw Unavailable("it no longer has the run " + sending.run_id);
  }
  if (items.size() > 1) return split(sending, items);
  Item& item = items.front();
  if (make_plainer(kind, item)) return send_or_split(sending, items);
  if (kind == Kind::kMetric && std::isfinite(item.value)) ++refusals_in_a_row_[item.name];
  const std::string what =
      fmt::format("{} {}", kNouns.at(static_cast<std::size_t>(kind)), shown(item.name));
  if (!said_.insert(what).second) return;
  if (refused_.empty()) refusal_ = reason;
  refused_.push_back(what);
}

// Servers differ in the letters that a key may have, and older ones take shorter values.
bool BatchSender::make_plainer(Kind kind, Item& item) {
  if (kind == Kind::kTag || !std::isfinite(item.value)) return false;
  for (const std::size_t limit : kOlderParamLimits) {
    std::string shorter = cut_to(item.text, limit);
    if (shorter.size() == item.text.size()) continue;
    item.text = std::move(shorter);
    warn_once(
        fmt::format("this MLflow server needs the parameter {} cut shorter", shown(item.name)));
    return true;
  }
  const std::string& key = keys_.at(item.name);
  if (legal_key(key, limits_.key, Alphabet::kAscii) == key) return false;
  const std::string& plainer = assign_key(keys_, item.name, limits_.key, Alphabet::kAscii);
  warn_once(fmt::format("in MLflow, {} is called {}", shown(item.name), shown(plainer)));
  return true;
}

bool BatchSender::is_given_up(Kind kind, const Item& item) const {
  const auto found = refusals_in_a_row_.find(item.name);
  return kind == Kind::kMetric && found != refusals_in_a_row_.end() &&
         found->second >= kRefusalsToGiveUp;
}

}  // namespace lockstep::mlflow
