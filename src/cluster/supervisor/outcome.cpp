#include "cluster/supervisor/outcome.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/text.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {
namespace {

constexpr int kUsageStatus = 2;

bool is_stop_status(int status, const std::vector<int>& stop_like) {
  return std::ranges::count(stop_like, status - 128) != 0;
}

template <typename Predicate>
const RankExit* first_exit(const AttemptRecord& record, Predicate predicate) {
  const auto found = std::ranges::find_if(record.exits, predicate);
  return found == record.exits.end() ? nullptr : &*found;
}

std::string what_happened(const RankExit& exit, const std::string& host) {
  const std::string who = fmt::format("rank {} on host {}", exit.rank, host);
  if (exit.signal == 0) return fmt::format("{} exited with status {}", who, exit.status);
  if (exit.was_frozen) return who + " was frozen, and then killed";
  return fmt::format("{} was killed by {} ({})", who, signal_name(exit.signal),
                     exit.signal == SIGKILL ? "signal 9, often from the out-of-memory killer"
                                            : ::strsignal(exit.signal));
}

// The cause comes after the tail, so that the very last lines hold the rank, host and error.
std::string describe(const RankExit& exit, const std::string& host) {
  if (exit.stderr_tail.empty()) return what_happened(exit, host);
  std::string text = fmt::format("rank {} failed; its standard error ends with:\n", exit.rank);
  for (const std::string& line : split(exit.stderr_tail, '\n')) text.append("  | " + line + '\n');
  return text + "  " + what_happened(exit, host);
}

// The first report of a failure, preferring one that has something to say.
const Report* failure_report(const AttemptRecord& record) {
  const Report* first = nullptr;
  for (const RankExit& exit : record.exits) {
    const bool succeeded = exit.signal == 0 && exit.status == 0;
    if (!exit.report || succeeded || exit.report->exit_status == 0 ||
        is_stop_status(exit.report->exit_status, record.stop_like)) {
      continue;
    }
    if (!exit.report->message.empty()) return &*exit.report;
    if (first == nullptr) first = &*exit.report;
  }
  return first;
}

bool failed_by_itself(const RankExit& exit, const AttemptRecord& record) {
  if (exit.prompted || stopped_on_purpose(exit, record.stop_like)) return false;
  return exit.signal != 0 ? exit.signal != record.stop_signal : exit.status != 0;
}

std::optional<Outcome> find_failure(const AttemptRecord& record) {
  const auto outcome_of = [&](Ending ending, const RankExit& exit) {
    return Outcome{ending, exit.signal != 0 ? 1 : exit.status, describe(exit, record.host)};
  };
  const auto is_cause = [&](const RankExit& exit) {
    return failed_by_itself(exit, record) && !lost_a_peer(exit.stderr_tail);
  };
  const Report* const report = failure_report(record);

  if (const RankExit* killed = first_exit(record, [&](const RankExit& exit) {
        return is_cause(exit) && exit.signal != 0 && !exit.report;
      })) {
    Outcome outcome = outcome_of(Ending::kKilled, *killed);
    if (report != nullptr && !report->message.empty()) outcome.message += "\n  " + report->message;
    return outcome;
  }
  if (report != nullptr) {
    return Outcome{report->message.empty() ? Ending::kEcho : Ending::kReported, report->exit_status,
                   report->message};
  }
  if (const RankExit* exit = first_exit(record, is_cause))
    return outcome_of(Ending::kExited, *exit);
  if (const RankExit* echo = first_exit(
          record, [&](const RankExit& exit) { return failed_by_itself(exit, record); })) {
    return outcome_of(Ending::kEcho, *echo);
  }
  return std::nullopt;
}

std::string describe_overdue(const AttemptRecord& record) {
  return fmt::format("{} on host {} had not stopped {:g} s after {}, and had to be killed",
                     describe_ranks(record.overdue), record.host, record.grace_seconds,
                     signal_name(record.stop_signal));
}

Outcome stopped_or_finished(const AttemptRecord& record) {
  const RankExit* const spoke = first_exit(
      record, [](const RankExit& exit) { return exit.report && !exit.report->message.empty(); });
  Outcome outcome{.message = spoke != nullptr && spoke->report ? spoke->report->message : ""};
  const RankExit* const stopped = first_exit(record, [&](const RankExit& exit) {
    return stopped_on_purpose(exit, record.stop_like) ||
           (exit.signal != 0 && exit.signal == record.stop_signal);
  });
  // Other programs often exit with 0 when told to stop, though their work is not done.
  if (record.stop_signal != 0 && !record.cooperative) {
    const bool began_with_a_rank = stopped != nullptr && !stopped->prompted && stopped->signal == 0;
    outcome.exit_status = began_with_a_rank ? stopped->status : 128 + record.stop_signal;
    if (!record.overdue.empty()) outcome.message = describe_overdue(record);
  } else if (stopped != nullptr) {
    outcome.exit_status = stopped->signal != 0 ? 128 + stopped->signal : stopped->status;
    if (!record.cooperative && outcome.message.empty()) {
      outcome.message = what_happened(*stopped, record.host);
    }
  }
  if (outcome.exit_status != 0) outcome.ending = Ending::kStopped;
  return outcome;
}

}  // namespace

bool stopped_on_purpose(const RankExit& exit, const std::vector<int>& stop_like) {
  return exit.signal == 0 && is_stop_status(exit.status, stop_like);
}

bool lost_a_peer(std::string_view stderr_tail) {
  // Each is an engine's name and one of the things that it says on the same line.
  static constexpr auto kSymptoms = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"gloo", "by peer"},
      {"gloo", "broken pipe"},
      {"gloo", "connection refused"},
      {"gloo", "socket closed"},
      {"gloo", "socket unexpectedly closed"},
      {"nccl", "remote process exited"},
      {"nccl", "closed by remote peer"},
      {"distnetworkerror", "by peer"},
      {"distnetworkerror", "broken pipe"},
      {"distnetworkerror", "failed to recv"},
  });
  return std::ranges::any_of(split(to_lower(stderr_tail), '\n'), [](const std::string& line) {
    return std::ranges::any_of(kSymptoms, [&](const auto& symptom) {
      return line.find(symptom.first) != std::string::npos &&
             line.find(symptom.second) != std::string::npos;
    });
  });
}

Outcome diagnose_attempt(const AttemptRecord& record) {
  std::optional<Outcome> failure = find_failure(record);
  if (!failure && record.cooperative && !record.overdue.empty()) {
    failure = Outcome{Ending::kKilled, 1,
                      describe_overdue(record) + "\n  fix: allow a longer grace period for saving"};
  }
  if (!failure) return stopped_or_finished(record);
  failure->may_restart = failure->exit_status != kUsageStatus && record.stop_signal == 0;
  failure->reported = failure_report(record) != nullptr;
  return *failure;
}

}  // namespace lockstep
