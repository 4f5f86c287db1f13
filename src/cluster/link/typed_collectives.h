#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "base/net/cbor.h"
#include "cluster/link/job_link.h"

/// The link's collectives, for any value that converts to JSON. Values travel as CBOR.
namespace lockstep {

template <typename Value>
[[nodiscard]] std::vector<Value> from_messages(const std::vector<std::string>& messages) {
  std::vector<Value> values;
  values.reserve(messages.size());
  for (const std::string& bytes : messages) values.push_back(from_cbor<Value>(bytes));
  return values;
}

/// Rank 0 gets every rank's value; the others get none.
template <typename Value>
[[nodiscard]] std::vector<Value> gather_values(JobLink& link, std::string_view name,
                                               const Value& mine) {
  return from_messages<Value>(link.gather(name, to_cbor(mine)));
}

template <typename Value>
[[nodiscard]] std::vector<Value> all_gather_values(JobLink& link, std::string_view name,
                                                   const Value& mine) {
  return from_messages<Value>(link.all_gather(name, to_cbor(mine)));
}

/// Rank 0's value.
template <typename Value>
[[nodiscard]] Value broadcast_value(JobLink& link, std::string_view name, const Value& mine) {
  return from_cbor<Value>(link.broadcast(name, to_cbor(mine)));
}

/// Rank 0 gives `rule` the values of each node's ranks, and each rank gets its own of the answers.
template <typename Value, typename Rule>
[[nodiscard]] auto decide_values_by_node(JobLink& link, std::string_view name, const Value& mine,
                                         const Rule& rule) {
  using Answer = typename std::invoke_result_t<Rule, std::vector<Value>>::value_type;
  const auto on_messages = [&](const std::vector<std::string>& messages) {
    std::vector<std::string> answers;
    for (const Answer& answer : rule(from_messages<Value>(messages))) {
      answers.push_back(to_cbor(answer));
    }
    return answers;
  };
  return from_cbor<Answer>(link.decide_by_node(name, to_cbor(mine), on_messages));
}

}  // namespace lockstep
