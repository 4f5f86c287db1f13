#include "train/metrics/metric_table.h"

#include <lockstep/error.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace lockstep {

MetricTable::Entry* MetricTable::widen(const std::string& name, Reduce reduce, std::int64_t step,
                                       double lowest, double highest) {
  Entry& entry = entries_[name];
  if (step < entry.step) return nullptr;
  if (step > entry.step) {
    entry.sum.clear();
    entry.weight.clear();
    entry.reduce = reduce;
    entry.step = step;
    entry.lowest = lowest;
    entry.highest = highest;
  }
  if (entry.reduce != reduce) {
    throw Error("the metric '" + name + "' is logged with two different reductions",
                "give each reduction a name of its own");
  }
  if (lowest < entry.lowest || std::isnan(lowest)) entry.lowest = lowest;
  if (highest > entry.highest || std::isnan(highest)) entry.highest = highest;
  return &entry;
}

void MetricTable::add(const std::string& name, const Observation& observation, Reduce reduce,
                      std::int64_t step) {
  Entry* const entry = widen(name, reduce, step, observation.lowest, observation.highest);
  if (entry == nullptr) return;
  entry->sum.add(observation.sum);
  entry->weight.add(observation.weight);
}

void MetricTable::merge(const MetricTable& other) {
  for (const auto& [name, theirs] : other.entries_) {
    Entry* const entry = widen(name, theirs.reduce, theirs.step, theirs.lowest, theirs.highest);
    if (entry == nullptr) continue;
    for (const double part : theirs.sum.parts()) entry->sum.add(part);
    for (const double part : theirs.weight.parts()) entry->weight.add(part);
  }
}

Metrics MetricTable::values(std::optional<std::int64_t> step) const {
  Metrics metrics;
  for (const auto& [name, entry] : entries_) {
    if (step && entry.step != *step) continue;
    if (entry.reduce == Reduce::kSum) {
      metrics[name] = entry.sum.value();
    } else if (entry.reduce == Reduce::kMax) {
      metrics[name] = entry.highest;
    } else if (entry.reduce == Reduce::kMin || entry.lowest == entry.highest) {
      metrics[name] = entry.lowest;  // A value that every rank logs must not be rounded.
    } else {
      metrics[name] = entry.sum.value() / entry.weight.value();
    }
  }
  return metrics;
}

std::string MetricTable::encode() const {
  auto table = nlohmann::json::object();
  for (const auto& [name, entry] : entries_) {
    table[name] = {entry.reduce,  entry.step,        entry.lowest,
                   entry.highest, entry.sum.parts(), entry.weight.parts()};
  }
  std::string bytes;
  nlohmann::json::to_cbor(table, bytes);
  return bytes;
}

MetricTable MetricTable::decode(const std::string& bytes) {
  MetricTable table;
  const auto decoded = nlohmann::json::from_cbor(bytes);
  for (const auto& [name, fields] : decoded.items()) {
    Entry& entry = table.entries_[name];
    entry = {.reduce = fields.at(0),
             .step = fields.at(1),
             .lowest = fields.at(2),
             .highest = fields.at(3)};
    for (const double part : fields.at(4)) entry.sum.add(part);
    for (const double part : fields.at(5)) entry.weight.add(part);
  }
  return table;
}

}  // namespace lockstep
