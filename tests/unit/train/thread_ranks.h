#pragma once
#include <cstdlib>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "base/hash.h"
#include "engine/comm/engines.h"
#include "engine/comm/group.h"

namespace lockstep::testing {

/// Runs `body` as each rank of a job whose ranks are threads of this process.
inline void on_thread_ranks(int ranks, const std::function<void(Group&)>& body) {
  LinkOptions options{.world_size = ranks,
                      .credentials = {.job = random_hex(16), .secrets = {random_hex(16)}},
                      .timeout = std::chrono::seconds(60)};
  options.on_failure = [](const Failure& failure) {
    std::cerr << failure.message << '\n';
    std::_Exit(1);
  };
  const auto run_rank = [&](int rank) {
    LinkOptions mine = options;
    mine.rank = rank;
    JobLink link(mine);
    Group group(link, choose_engine(link, "auto", false, "127.0.0.1").engine);
    body(group);
    link.finish();
  };
  std::vector<std::jthread> others;
  for (int rank = 1; rank < ranks; ++rank) others.emplace_back(run_rank, rank);
  run_rank(0);
}

}  // namespace lockstep::testing
