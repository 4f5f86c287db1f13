#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/running_clock.h"
#include "cluster/link/job_link.h"

/// Whether the job has failed, and what to tell the user. All pure functions.
namespace lockstep {

/// What a rank says of itself in a heartbeat.
struct RankReport {
  std::int64_t step = 0;
  std::string phase = "start-up";
  bool timed = false;
  Seconds idle{0};            ///< Since its last progress.
  std::string waiting_in;     ///< Empty if it is not waiting for other ranks.
  std::int64_t sequence = 0;  ///< Which of its collectives that is, from 1; 0 if it is none.
  std::string stack{};        ///< Where it has been since its last progress, if its host says.
  bool gpu_is_busy = false;   ///< With work of its own, from before that progress.
  Seconds waited{0};          ///< In all its collectives so far.
};

/// What an observer knows of a rank.
struct RankView {
  int rank = 0;
  std::string host;
  RankReport report;    ///< The last that came.
  Seconds heard_at{0};  ///< When bytes last came.
};

/// How long a rank may send nothing before it counts as lost.
[[nodiscard]] Seconds silence_limit(Seconds timeout);

/// Rank 0's diagnosis from all ranks, given in rank order.
[[nodiscard]] std::optional<Failure> diagnose_stall(const std::vector<RankView>& ranks, Seconds now,
                                                    Seconds timeout);

/// The part of that diagnosis that needs only some of the ranks.
[[nodiscard]] std::optional<Failure> diagnose_silence(const std::vector<RankView>& ranks,
                                                      Seconds now, Seconds timeout);

/// Who is waited for, if some rank has waited for longer than the time-out.
[[nodiscard]] std::optional<std::string> long_wait_notice(const std::vector<RankView>& ranks,
                                                          Seconds timeout);

[[nodiscard]] Failure own_error(const RankView& rank, const std::string& cause, int exit_status);
[[nodiscard]] Failure unexpected_end(const RankView& rank, const RankView& observer);
[[nodiscard]] Failure different_collectives(const std::vector<RankView>& ranks);

}  // namespace lockstep
