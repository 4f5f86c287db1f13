#pragma once
#include <future>
#include <string>
#include <vector>

#include "base/os/running_clock.h"

namespace lockstep {

/// Goes round the hosts that rank 0 may be on, a few at a time, so that a large job floods neither
/// its name server nor its nodes.
class HostSearch {
 public:
  explicit HostSearch(std::vector<std::string> hosts) : hosts_(std::move(hosts)) {}

  /// The numeric addresses to try now. None at first, while the likeliest host has its chance.
  /// Never blocks; call it often.
  [[nodiscard]] const std::vector<std::string>& addresses(Seconds now);

 private:
  std::vector<std::string> hosts_;
  std::size_t next_host_ = 0;
  Seconds next_turn_{1};
  std::future<std::vector<std::string>> lookup_;
  std::vector<std::string> addresses_;
};

}  // namespace lockstep
