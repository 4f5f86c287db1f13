#include "cluster/link/stall_diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "cluster/link/gpu_errors.h"

namespace lockstep {
namespace {

using Ranks = std::vector<RankView>;

bool waits(const RankView& view) { return !view.report.waiting_in.empty(); }

std::string who(const RankView& view) {
  return fmt::format("rank {} on host {}", view.rank, view.host);
}

std::string place(const RankView& view) {
  return fmt::format("step {} ({})", view.report.step, view.report.phase);
}

template <typename Predicate>
Ranks those(const Ranks& ranks, Predicate predicate) {
  Ranks chosen;
  std::ranges::copy_if(ranks, std::back_inserter(chosen), predicate);
  return chosen;
}

std::string name_all(const Ranks& ranks) {
  std::vector<int> numbers;
  for (const RankView& view : ranks) numbers.push_back(view.rank);
  return describe_ranks(numbers);
}

/// One indented line for each group of ranks that are doing the same thing.
std::string doings(const Ranks& ranks) {
  constexpr std::size_t kMostLines = 8;
  std::map<std::pair<std::string, std::string>, std::size_t> group_of;
  std::vector<Ranks> groups;
  for (const RankView& view : ranks) {
    const auto [entry, is_new] =
        group_of.try_emplace({view.report.waiting_in, place(view)}, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(view);
  }
  std::string text;
  for (std::size_t i = 0; i < std::min(groups.size(), kMostLines); ++i) {
    const RankView& first = groups[i].front();
    const bool one = groups[i].size() == 1;
    const std::string verb =
        waits(first) ? fmt::format("{} in {}", one ? "waits" : "wait", first.report.waiting_in)
                     : std::string(one ? "is" : "are");
    text +=
        fmt::format("\n  {} {} at {}", one ? who(first) : name_all(groups[i]), verb, place(first));
  }
  if (groups.size() > kMostLines) text += "\n  and other ranks are elsewhere";
  return text;
}

/// Blames the rank that has been at fault for longest, if any has been for `limit`.
template <typename Measure>
std::optional<RankView> worst(const Ranks& ranks, Seconds limit, Measure measure) {
  const auto found = std::ranges::max_element(ranks, {}, measure);
  if (found == ranks.end() || measure(*found) < limit) return std::nullopt;
  return *found;
}

std::optional<Failure> diagnose_mismatch(const Ranks& ranks, Seconds timeout) {
  struct Round {
    std::set<std::string_view> names;
    std::size_t count = 0;
    Seconds shortest_wait = Seconds::max();
  };
  std::map<std::int64_t, Round> rounds;
  for (const RankView& view : ranks) {
    if (!waits(view) || view.report.sequence == 0) continue;
    Round& round = rounds[view.report.sequence];
    round.names.insert(view.report.waiting_in);
    round.shortest_wait = std::min(round.shortest_wait, view.report.idle);
    ++round.count;
  }
  // A moment for the other ranks to arrive, so that the message shows which side they are on.
  const Seconds grace = std::min(Seconds{1}, timeout / 2);
  for (const auto& [sequence, round] : rounds) {
    if (round.names.size() > 1 && (round.count == ranks.size() || round.shortest_wait >= grace)) {
      return different_collectives(ranks);
    }
  }
  return std::nullopt;
}

std::optional<Failure> diagnose_stall(const Ranks& ranks, Seconds timeout) {
  const auto idle = [](const RankView& view) {
    return view.report.timed && !waits(view) ? view.report.idle : Seconds{-1};
  };
  auto stalled = worst(ranks, timeout, idle);
  if (!stalled) return std::nullopt;
  // A GPU also looks busy in a program's own collective, where it waits for a host that is stuck.
  const Ranks on_host = those(ranks, [](const auto& view) { return !view.report.gpu_is_busy; });
  if (const auto other = worst(on_host, timeout * 0.75, idle)) stalled = other;
  const Ranks others = those(ranks, [&](const auto& view) { return view.rank != stalled->rank; });
  if (stalled->report.gpu_is_busy) {
    return Failure{fmt::format(
        "the GPU of {} has not finished its work for {:g} s at {}{}\n  fix: check that GPU with "
        "nvidia-smi, and dmesg for Xid errors; if a step really takes so long, raise --timeout",
        who(*stalled), timeout.count(), place(*stalled), doings(others))};
  }
  return Failure{
      fmt::format("{} made no progress for {:g} s at {}{}{}\n  fix: look for what blocks "
                  "it; if this work really takes so long, raise --timeout",
                  who(*stalled), timeout.count(), place(*stalled), doings(others),
                  stalled->report.stack.empty() ? "" : "\n" + stalled->report.stack)};
}

std::optional<Failure> diagnose_deadlock(const Ranks& ranks, Seconds timeout) {
  const auto stuck = [&](const auto& view) { return waits(view) && view.report.idle >= timeout; };
  if (!std::ranges::all_of(ranks, stuck)) return std::nullopt;
  return Failure{fmt::format(
      "all ranks have waited for {:g} s and none has advanced{}\n  fix: check the network between "
      "the nodes with `lockstep doctor`; if one exchange really takes so long, raise --timeout",
      timeout.count(), doings(ranks))};
}

}  // namespace

Seconds silence_limit(Seconds timeout) { return std::clamp(timeout, Seconds{1}, Seconds{60}); }

std::optional<Failure> diagnose_stall(const Ranks& ranks, Seconds now, Seconds timeout) {
  if (auto failure = diagnose_silence(ranks, now, timeout)) return failure;
  if (auto failure = diagnose_mismatch(ranks, timeout)) return failure;
  if (auto failure = diagnose_stall(ranks, timeout)) return failure;
  return diagnose_deadlock(ranks, timeout);
}

std::optional<Failure> diagnose_silence(const Ranks& ranks, Seconds now, Seconds timeout) {
  const Seconds limit = silence_limit(timeout);
  const auto silence = [&](const RankView& view) { return now - view.heard_at; };
  const auto silent = worst(ranks, limit, silence);
  if (!silent) return std::nullopt;
  // The ranks of a lost node fall silent together, but not at the very same moment.
  const Ranks also_silent = those(ranks, [&](const RankView& view) {
    return view.rank != silent->rank && silence(view) > limit * 0.75;
  });
  const Ranks alive = those(ranks, [&](const auto& view) { return silence(view) <= limit * 0.75; });
  return Failure{
      .message = fmt::format(
          "{} has not answered for {:g} s; it was last seen at {}{}{}\n  fix: the process is "
          "frozen, or its host is down or cut off; check that host and run the same command again",
          who(*silent), limit.count(), place(*silent),
          also_silent.empty() ? "" : "\n  also silent: " + name_all(also_silent), doings(alive)),
      .silent_rank = silent->rank};
}

std::optional<std::string> long_wait_notice(const Ranks& ranks, Seconds timeout) {
  const auto waiter = worst(ranks, timeout, [](const RankView& view) {
    return waits(view) ? view.report.idle : Seconds{-1};
  });
  if (!waiter) return std::nullopt;
  const Ranks awaited = those(ranks, [](const RankView& view) { return !waits(view); });
  if (awaited.empty()) return std::nullopt;
  return fmt::format("still waiting in {} after {:g} s for {}, with no sign of a failure{}",
                     waiter->report.waiting_in, timeout.count(), name_all(awaited),
                     doings(awaited));
}

Failure own_error(const RankView& rank, const std::string& cause, int exit_status) {
  constexpr int kBadInput = 2;
  if (exit_status != kBadInput) {
    return {fmt::format("{} failed at {}: {}", who(rank), place(rank), explain_gpu_error(cause)),
            exit_status};
  }
  return {rank.rank == 0 ? cause : fmt::format("{}: {}", who(rank), cause), exit_status};
}

Failure unexpected_end(const RankView& rank, const RankView& observer) {
  // Many steps may pass between two heartbeats.
  const std::string when = observer.report.step <= rank.report.step
                               ? "at " + place(rank)
                               : fmt::format("while rank {} was at {}; it was last seen at {}",
                                             observer.rank, place(observer), place(rank));
  return {
      fmt::format("{} ended unexpectedly {}\n  fix: the usual reason is SIGKILL, as from the "
                  "out-of-memory killer; check that host's memory and the scheduler's log",
                  who(rank), when)};
}

Failure different_collectives(const Ranks& ranks) {
  return {
      fmt::format("the ranks called different collectives{}\n  fix: every rank must make the "
                  "same calls in the same order; look for one that depends on the rank",
                  doings(ranks))};
}

}  // namespace lockstep
