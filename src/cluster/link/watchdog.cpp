#include "cluster/link/watchdog.h"

#include <fmt/format.h>

#include "base/last_words.h"

namespace lockstep {
namespace {

constexpr Seconds kTick{0.1};

/// Rank 0 hears about a thousand heartbeats a second at most, if the time-out allows.
Seconds heartbeat_interval(const LinkOptions& options) {
  const Seconds wanted{std::max(0.25, options.world_size / 1000.0)};
  return std::min(wanted, silence_limit(options.timeout) / 8);
}

Situation first_situation(const LinkOptions& options, const std::vector<Member>& members) {
  Situation situation{.rank = options.rank, .timeout = options.timeout, .members = members};
  for (int rank = 0; rank < std::ssize(members); ++rank) {
    situation.views.push_back({rank, members[rank].host});
  }
  situation.self().rank = options.rank;
  return situation;
}

}  // namespace

Watchdog::Watchdog(const LinkOptions& options, Meeting& meeting, RankProgress& rank_progress,
                   Mailbox& mailbox)
    : options_(options),
      rank_progress_(rank_progress),
      mailbox_(mailbox),
      peer_sockets_(std::move(meeting.channels), mailbox.doorbell()),
      situation_(first_situation(options, meeting.members)),
      role_((options.rank == 0 ? make_hub : make_spoke)(situation_, peer_sockets_, mailbox)) {}

std::optional<Failure> Watchdog::run() {
  while (!role_->done() && (!mailbox_.closed() || role_->failure())) turn();
  mailbox_.close();
  for (Message& message : mailbox_.collect()) {
    // A thread that has posted a failure counts on the watchdog to end the process.
    if (message.kind == MessageKind::kFailure) role_->on_message(options_.rank, std::move(message));
  }
  return role_->failure();
}

void Watchdog::turn() {
  auto arrivals = peer_sockets_.wait(std::min(next_tick_, next_heartbeat_) - clock_.now());
  const Seconds now = situation_.now = clock_.now();
  observe_self();
  for (auto& arrival : arrivals) take(std::move(arrival));
  for (Message& message : mailbox_.collect()) role_->on_message(options_.rank, std::move(message));
  if (now >= next_heartbeat_) {
    next_heartbeat_ = now + heartbeat_interval(options_);
    peer_sockets_.send_to_all(share(to_message(situation_.self().report)));
  }
  if (now >= next_tick_) {
    next_tick_ = now + kTick;
    poll_callbacks();
    role_->on_tick();
    watch_console();
  }
}

void Watchdog::observe_self() {
  RankView& self = situation_.self();
  self.report = rank_progress_.report();
  if (const auto progress = rank_progress_.progress(); progress != progress_) {
    progress_ = progress;
    progress_at_ = situation_.now;
  }
  self.report.idle = situation_.now - progress_at_;
  self.heard_at = situation_.now;
}

void Watchdog::take(PeerSockets::Arrival arrival) {
  RankView& peer = situation_.views[arrival.rank];
  peer.heard_at = situation_.now;
  if (arrival.in_transfer) rank_progress_.note_progress();
  for (Message& message : arrival.messages) {
    if (message.kind == MessageKind::kHeartbeat) {
      peer.report = read_report(message);
    } else {
      role_->on_message(arrival.rank, std::move(message));
    }
  }
  if (arrival.ended) role_->on_ended(arrival.rank);
}

void Watchdog::poll_callbacks() {
  if (options_.stop_signal && options_.stop_signal() != 0 && mailbox_.raise_stop_hint()) {
    role_->on_message(options_.rank, {MessageKind::kStop});
  }
  if (!options_.pending_crash || role_->failure()) return;
  if (const auto crash = options_.pending_crash()) {
    role_->on_message(options_.rank, to_message(own_error(situation_.self(), *crash, 1)));
  }
}

// Outside timed phases, nothing else would notice that the job hangs on its own output.
void Watchdog::watch_console() {
  const auto write = console::pending_write();
  if (!write || role_->failure()) return;
  if (std::exchange(write_, write->since) != write->since) write_seen_at_ = situation_.now;
  if (situation_.now - write_seen_at_ < options_.timeout) return;
  const std::string cause =
      fmt::format("could not write to {} for {:g} s", write->target, options_.timeout.count());
  role_->on_message(options_.rank, to_message(own_error(situation_.self(), cause, 1)));
}

}  // namespace lockstep
