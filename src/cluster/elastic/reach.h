#pragma once
#include <optional>
#include <span>

#include "cluster/elastic/roster.h"

namespace lockstep {

struct Reached {
  std::string id;
  std::string address;
};

/// The first of `candidates` that accepts a connection. Takes up to a second.
[[nodiscard]] std::optional<Reached> reach_first(std::span<const Applicant> candidates);

}  // namespace lockstep
