#pragma once
#include <array>
#include <cstdint>
#include <string>

namespace lockstep {

/// What is divided among the ranks rather than copied. Each stage includes those before it.
enum class Shards : std::uint8_t { kNothing, kOptimizer, kGradients, kParameters };

/// What a value of --strategy sets. There is one engine, and these are its settings.
struct Strategy {
  Shards shards = Shards::kNothing;
  bool batch_is_a_nodes = false;  ///< --batch-size is split among a node's ranks.
};

[[nodiscard]] inline Strategy strategy_named(const std::string& name) {
  return {.shards = name == "zero1"   ? Shards::kOptimizer
                    : name == "zero2" ? Shards::kGradients
                    : name == "fsdp"  ? Shards::kParameters
                                      : Shards::kNothing,
          .batch_is_a_nodes = name == "dp" || name == "ddp2"};
}

[[nodiscard]] inline const char* strategy_that_shards(Shards shards) {
  constexpr std::array kNames = {"ddp", "zero1", "zero2", "fsdp"};
  return kNames.at(static_cast<std::size_t>(shards));
}

}  // namespace lockstep
