#pragma once
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/supervisor/report_pipe.h"

namespace lockstep {

/// How one rank's process ended.
struct RankExit {
  int rank = 0;
  int status = 0;
  int signal = 0;         ///< If not 0, it died of this and `status` means nothing.
  bool prompted = false;  ///< The supervisor had already told it to end, or killed it.
  std::optional<Report> report{};
  std::string stderr_tail{};
  bool was_frozen = false;  ///< Stopped by a signal, and not continued.
};

/// How an attempt ended. Of two accounts of one attempt, the later kind explains more.
enum class Ending : std::uint8_t {
  kFinished,
  kStopped,
  kEcho,  ///< A rank failed because another had.
  kExited,
  kReported,
  kKilled,
};

struct Outcome {
  Ending ending = Ending::kFinished;
  int exit_status = 0;
  std::string message{};
  bool may_restart = false;
  bool ranks_met = true;      ///< False if a Trainer's ranks never got past their rendezvous.
  bool reported = false;      ///< Some rank reported the failure.
  std::string held_step{};    ///< As given to report_held_step.
  bool ranks_remain = false;  ///< SIGKILL did not end them, as in a frozen file system.
  bool printed = false;       ///< The message has been printed.

  [[nodiscard]] bool failed() const { return ending > Ending::kStopped; }
};

/// What the supervisor knows when its ranks are gone.
struct AttemptRecord {
  std::string host;
  std::vector<RankExit> exits;  ///< In the order in which they were seen.
  std::vector<int> stop_like;   ///< A rank that exits with 128 + one of these stopped on purpose.
  int stop_signal = 0;          ///< The stop that was forwarded, if any.
  bool cooperative = true;      ///< As in RankPolicy.
  std::vector<int> overdue{};   ///< Ranks killed when the grace period after the stop ran out.
  double grace_seconds = 0;
};

/// True if the rank exited with 128 + N for one of `stop_like`.
[[nodiscard]] bool stopped_on_purpose(const RankExit& exit, const std::vector<int>& stop_like);

/// True if a rank's last words are those of a collective engine that has lost a peer.
[[nodiscard]] bool lost_a_peer(std::string_view stderr_tail);

/// Picks the one cause to show. A pure function.
[[nodiscard]] Outcome diagnose_attempt(const AttemptRecord& record);

}  // namespace lockstep
