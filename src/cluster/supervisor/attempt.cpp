#include "cluster/supervisor/attempt.h"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/last_words.h"
#include "cluster/supervisor/report_pipe.h"

namespace lockstep {
namespace {

using Seconds = std::chrono::duration<double>;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

constexpr Instant kNever = Instant::max();
constexpr int kTickMilliseconds = 100;
/// For helpers that outlive their ranks, such as a `tee`, to finish by themselves.
constexpr Seconds kLeftoverPatience{2};
/// A rank that is still there this long after it reported a failure may be stuck in a file system.
constexpr Seconds kSlowExit{2};

Instant now() { return std::chrono::steady_clock::now(); }

struct Rank {
  int number = 0;
  pid_t pid = 0;
  ReportPipe reports;
  std::vector<RankStream> streams;  ///< Standard output and error, or none.
  bool prompted = false;
  bool frozen = false;
  bool exited = false;
  Instant reported_at = kNever;  ///< When it reported a failure.
};

class Attempt {
 public:
  explicit Attempt(Supervision& supervision)
      : shared_(supervision),
        policy_(supervision.policy),
        record_{.host = host_name(),
                .stop_like = policy_.stop_signals,
                .cooperative = policy_.cooperative,
                .grace_seconds = policy_.stop_grace.count()} {
    record_.stop_like.insert(record_.stop_like.end(), policy_.passed_signals.begin(),
                             policy_.passed_signals.end());
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Ranks are reaped only here, so that their ids cannot be reused while signals are sent to them.
  ~Attempt() {
    shared_.reaper.kill_all();
    for (const Rank& rank : ranks_) ::waitpid(rank.pid, nullptr, WNOHANG);
  }

  void start(RankCommand spec) {
    Rank rank{.number = spec.rank};
    ChildSetup setup{.inherited_fd = rank.reports.offer(spec.command.environment)};
    shared_.reaper.mark(spec.command.environment);
    if (policy_.cooperative) {
      setup.blocked_signals = record_.stop_like;
      std::erase(setup.blocked_signals, SIGQUIT);  // It has no handler to wait for.
    } else {
      rank.streams.emplace_back(shared_.output, STDOUT_FILENO, spec.line_prefix, spec.out);
      rank.streams.emplace_back(shared_.output, STDERR_FILENO, spec.line_prefix, spec.err);
      setup.stdout_fd = rank.streams.front().child_fd();
      setup.stderr_fd = rank.streams.back().child_fd();
    }
    rank.pid = start_child(spec.command, setup);
    shared_.reaper.watch(rank.pid);
    if (shared_.requeue_signal != 0) ::kill(rank.pid, shared_.requeue_signal);
    ranks_.push_back(std::move(rank));
  }

  Outcome run() {
    while (record_.exits.size() < ranks_.size() && !must_kill()) tick();
    // A wrapper script dies of SIGTERM at once, while the program that it started is still saving.
    if (!told_to_end_) kill_at_ = std::min(kill_at_, now() + kLeftoverPatience);
    while (!must_kill() && !shared_.reaper.survivors().empty()) tick();

    note_exits();
    for (Rank& rank : ranks_) {
      if (!rank.exited && record_.stop_signal != 0) record_.overdue.push_back(rank.number);
      rank.prompted = true;
    }
    shared_.reaper.kill_all();
    note_exits();
    bool ranks_remain = false;
    for (Rank& rank : ranks_) {
      if (!rank.exited) {
        ranks_remain = true;
        record_.exits.push_back({.rank = rank.number,
                                 .signal = SIGKILL,
                                 .prompted = true,
                                 .report = rank.reports.report()});
      }
      for (RankStream& stream : rank.streams) stream.drain();
    }
    shared_.output.end_lines();
    shared_.output.write_some();
    if (shared_.signals.stop_at_once()) return {Ending::kStopped, 128 + SIGINT};
    Outcome outcome = diagnose_attempt(record_);
    outcome.ranks_remain = ranks_remain;
    if (ranks_remain) outcome.may_restart = false;  // New ranks would get stuck in the same place.
    outcome.ranks_met = !policy_.cooperative || std::ranges::any_of(ranks_, [](const Rank& rank) {
      return rank.reports.started();
    });
    for (const Rank& rank : ranks_) {
      if (outcome.held_step.empty()) outcome.held_step = rank.reports.held_step();
    }
    return outcome;
  }

 private:
  [[nodiscard]] bool must_kill() const {
    return shared_.signals.stop_at_once() || now() >= kill_at_;
  }

  void tick() {
    wait_for_events();
    for (const int signal : shared_.signals.take()) on_signal(signal);
    for (Rank& rank : ranks_) {
      rank.reports.read();
      for (RankStream& stream : rank.streams) stream.pump();
      const siginfo_t change = peek(rank, WSTOPPED | WCONTINUED);
      if (change.si_pid != 0) rank.frozen = change.si_code == CLD_STOPPED;
    }
    note_exits();
    for (Rank& rank : ranks_) watch_for_slow_exit(rank);
    if (now() >= fail_at_) begin_failure();
    if (shared_.other_nodes != nullptr) {
      const auto news = shared_.other_nodes->exchange({failing_, record_.stop_signal});
      if (news.stop_signal != 0) begin_stop(news.stop_signal);
      if (news.failed) begin_failure();
    }
    if (failing_) kill_ranks_that_cannot_exit();
    shared_.output.write_some();
  }

  void watch_for_slow_exit(Rank& rank) {
    const std::optional<Report>& report = rank.reports.report();
    if (rank.exited || !report || report->exit_status == 0 || report->exit_status > 128) return;
    rank.reported_at = std::min(rank.reported_at, now());
    if (now() - rank.reported_at < kSlowExit) return;
    begin_failure();
    kill_at_ = std::min(kill_at_, rank.reported_at + policy_.failure_grace);
    // The cause must not wait for a rank that may never go. A death by signal would be a better
    // one.
    const bool one_was_killed = std::ranges::any_of(
        record_.exits, [](const RankExit& exit) { return exit.signal != 0 && !exit.prompted; });
    if (one_was_killed || report->message.empty() || !shared_.printed_cause.empty()) return;
    shared_.printed_cause = report->message;
    console::last_error(report->message);
  }

  void wait_for_events() {
    std::vector<pollfd> fds{{shared_.signals.fd(), POLLIN, 0},
                            {shared_.output.waiting_fd(), POLLOUT, 0}};
    for (const Rank& rank : ranks_) {
      fds.push_back({rank.reports.fd(), POLLIN, 0});
      if (shared_.output.full()) continue;
      for (const RankStream& stream : rank.streams) fds.push_back({stream.fd(), POLLIN, 0});
    }
    ::poll(fds.data(), fds.size(), kTickMilliseconds);
  }

  void signal_groups(int signal) {
    for (const Rank& rank : ranks_) ::kill(-rank.pid, signal);
  }

  // Not to their children: a data loader's workers would die of it.
  void signal_ranks(int signal) {
    for (const Rank& rank : ranks_) ::kill(rank.pid, signal);
  }

  void on_signal(int signal) {
    if (signal == SIGTSTP) {
      suspend();
    } else if (signal == shared_.signals.stop_signal()) {
      if (signal == SIGINT) {
        shared_.output.add(STDERR_FILENO, "",
                           policy_.cooperative
                               ? "\nSaving before stopping; a second Ctrl-C stops at once.\n"
                               : "\nStopping the ranks; a second Ctrl-C kills them at once.\n");
      }
      begin_stop(signal);
    } else {
      if (std::ranges::count(policy_.requeue_signals, signal) != 0) shared_.requeue_signal = signal;
      passed_signal_ = signal;
      signal_ranks(signal);
    }
  }

  void suspend() {
    signal_groups(SIGSTOP);  // SIGTSTP does nothing to a group with no terminal.
    const Instant suspended = now();
    SignalInbox::suspend();
    signal_groups(SIGCONT);
    if (kill_at_ != kNever) kill_at_ += now() - suspended;
  }

  void tell_ranks_to_end(int signal) {
    told_to_end_ = true;
    for (Rank& rank : ranks_) rank.prompted = true;
    signal_groups(signal);
  }

  void begin_stop(int signal) {
    if (record_.stop_signal != 0) return;
    record_.stop_signal = signal;
    if (policy_.cooperative) {
      signal_ranks(signal);
    } else {
      tell_ranks_to_end(signal);
    }
    signal_groups(SIGCONT);
    kill_at_ = std::min(kill_at_, now() + policy_.stop_grace);
  }

  void begin_failure() {
    if (std::exchange(failing_, true)) return;
    if (!policy_.cooperative && !told_to_end_) tell_ranks_to_end(SIGTERM);
    kill_at_ = std::min(kill_at_, now() + policy_.failure_grace);
  }

  void kill_ranks_that_cannot_exit() {
    for (Rank& rank : ranks_) {
      if (rank.exited) continue;
      const bool unaware = policy_.cooperative && !rank.reports.started();
      if (unaware || rank.frozen) {
        rank.prompted = true;
        ::kill(-rank.pid, SIGKILL);
      }
    }
  }

  static siginfo_t peek(const Rank& rank, int event) {
    siginfo_t info{};
    ::waitid(P_PID, static_cast<id_t>(rank.pid), &info, event | WNOHANG | WNOWAIT);
    return info;
  }

  void note_exits() {
    const std::size_t known = record_.exits.size();
    for (Rank& rank : ranks_) {
      if (rank.exited) continue;
      const siginfo_t info = peek(rank, WEXITED);
      if (info.si_pid == 0) continue;
      rank.exited = true;
      rank.reports.read();
      for (RankStream& stream : rank.streams) stream.drain();
      const bool signalled = info.si_code != CLD_EXITED;
      record_.exits.push_back(
          {.rank = rank.number,
           .status = signalled ? 0 : info.si_status,
           .signal = signalled ? info.si_status : 0,
           .prompted = rank.prompted,
           .report = rank.reports.report(),
           .stderr_tail = rank.streams.empty() ? "" : rank.streams.back().tail(),
           .was_frozen = rank.frozen});
    }
    for (std::size_t i = known; i < record_.exits.size(); ++i) react_to(record_.exits[i]);
  }

  void react_to(const RankExit& exit) {
    if (exit.prompted || (exit.signal == 0 && exit.status == 0)) return;
    if (!stopped_on_purpose(exit, record_.stop_like)) {
      fail_at_ = std::min(fail_at_, lost_a_peer(exit.stderr_tail) ? now() + kEchoPatience : now());
    } else if (!policy_.cooperative && exit.status != 128 + passed_signal_) {
      // Someone stopped this rank alone, and the others may not know.
      const int signal = exit.status - 128;
      const bool ends_programs = std::ranges::count(policy_.stop_signals, signal) != 0;
      begin_stop(ends_programs ? signal : SIGTERM);
    }
  }

  Supervision& shared_;
  const RankPolicy& policy_;
  AttemptRecord record_;
  std::vector<Rank> ranks_;
  Instant fail_at_ = kNever;
  Instant kill_at_ = kNever;
  int passed_signal_ = 0;
  bool failing_ = false;
  bool told_to_end_ = false;
};

}  // namespace

Outcome run_attempt(Supervision& supervision, std::vector<RankCommand> commands) {
  Attempt attempt(supervision);
  for (RankCommand& command : commands) attempt.start(std::move(command));
  return attempt.run();
}

}  // namespace lockstep
