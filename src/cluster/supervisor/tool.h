#pragma once
#include <chrono>
#include <string>
#include <vector>

#include "base/os/child.h"
#include "base/os/environment.h"

namespace lockstep {

struct ToolResult {
  std::string out{};  ///< At most 4 MiB of each stream is kept.
  std::string err{};
  int wait_status = 0;
  bool timed_out = false;

  [[nodiscard]] bool ok() const { return wait_status == 0 && !timed_out; }
  /// All that the tool printed, or else how it ended.
  [[nodiscard]] std::string complaint() const;
};

/// Runs another program to its end, or kills it after `timeout`. Streams that `setup` gives a
/// descriptor are not collected. Throws UsageError if it cannot be run.
[[nodiscard]] ToolResult run_tool(const Command& command, std::chrono::duration<double> timeout,
                                  ChildSetup setup = {});

}  // namespace lockstep
