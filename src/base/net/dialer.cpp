#include "base/net/dialer.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/hash.h"
#include "base/net/secret_file.h"
#include "base/os/environment.h"

namespace lockstep {
namespace {

constexpr Seconds kLongestWait{0.1};
/// A denial may come from another user's job with the same id, while this job's listener is about
/// to answer on the next port.
constexpr Seconds kRetryAfterDenial{3};

}  // namespace

void Probe::connect(Seconds now) {
  channel_ = Channel(start_connecting(endpoint_));
  stage_ = Stage::kAwaitingGreeting;
  connected_at_ = now;
  if (channel_.ended()) rest(now);
}

void Probe::advance(Seconds now) {
  if (resting()) return;
  // Once it has been reset, a socket no longer tells that it was connected; so ask before reading.
  const bool connected = peer_endpoint(channel_.fd()).port != 0;
  const bool heard = channel_.exchange();
  if (stage_ == Stage::kAwaitingGreeting && (connected || heard) && !stranger_since_) {
    stranger_since_ = now;
  }
  try {
    while (const auto message = channel_.pop()) {
      if (!answer(*message, now)) channel_ = {};
    }
  } catch (const ProtocolError&) {
    channel_ = {};
  }
  // The system's own retries of an unanswered connection come ever more slowly.
  const Seconds limit{connected ? 30 : 4};
  if (channel_.ended() || (!proven() && now - connected_at_ > limit)) rest(now);
}

bool Probe::answer(const Message& message, Seconds now) {
  if (stage_ == Stage::kAwaitingGreeting && message.kind == MessageKind::kGreeting &&
      is_signed(credentials_->job, Purpose::kTag, message.text(0), message.text(1))) {
    send_proofs(message);
    stranger_since_.reset();
    stage_ = Stage::kAwaitingProof;
    return true;
  }
  if (stage_ != Stage::kAwaitingProof) return false;
  if (message.kind == MessageKind::kDenied && !denied_since_) denied_since_ = now;
  const auto was_used = [&](const Key& key) {
    return is_signed(key.text, Purpose::kListener, transcript_, message.text(0));
  };
  if (message.kind != MessageKind::kAccepted || std::ranges::none_of(keys_, was_used)) return false;
  channel_.trust();
  stage_ = Stage::kProven;
  return true;
}

void Probe::send_proofs(const Message& greeting) {
  const std::string challenge = random_hex(16);
  transcript_ = transcript(credentials_->job, endpoint_.port, greeting.text(0) + challenge);
  keys_ = keys_for(*credentials_, read_secret(credentials_->directories, greeting.text(2)),
                   channel_.fd());
  Message proofs{MessageKind::kProofs,
                 {challenge, sign(credentials_->job, Purpose::kTag, transcript_),
                  sign(credentials_->batch_user, Purpose::kUser, transcript_)}};
  for (const Key& key : keys_) {
    proofs.fields.push_back(sign(key.text, Purpose::kCaller, transcript_));
  }
  channel_.send(std::move(proofs));
}

void Probe::rest(Seconds now) {
  channel_ = {};
  stage_ = Stage::kResting;
  // Eager while all are starting together, gentle once the listener is clearly late.
  next_try_ = now + std::clamp(now / 8, Seconds{0.01}, Seconds{1});
}

std::optional<Channel> Dialer::dial(const std::vector<Endpoint>& endpoints) {
  keep_probes_for(endpoints);
  Seconds pause = kLongestWait;
  for (Probe& probe : probes_) {
    const Seconds now = deadline_.waited();
    if (probe.resting() && probe.next_try() <= now) probe.connect(now);
    if (probe.resting()) pause = std::min(pause, probe.next_try() - now);
  }
  advance_probes(pause);
  if (Probe* const best = settle_on_best()) {
    Channel channel = std::move(best->channel());
    probes_.clear();
    return channel;
  }
  if (const auto stop = deadline_.stop_request()) throw_abort(*stop);
  check_for_denial();
  return std::nullopt;
}

void Dialer::keep_probes_for(const std::vector<Endpoint>& endpoints) {
  std::vector<Probe> old = std::exchange(probes_, {});
  for (const Endpoint& endpoint : endpoints) {
    if (std::ranges::find(probes_, endpoint, &Probe::endpoint) != probes_.end()) continue;
    const auto known = std::ranges::find(old, endpoint, &Probe::endpoint);
    probes_.push_back(known != old.end() ? std::move(*known) : Probe(endpoint, credentials_));
  }
}

void Dialer::advance_probes(Seconds longest_wait) {
  std::vector<pollfd> sockets;
  sockets.reserve(probes_.size());
  for (Probe& probe : probes_) sockets.push_back(probe.channel().interest());
  deadline_.wait(sockets, longest_wait);
  for (Probe& probe : probes_) probe.advance(deadline_.waited());
}

// Once the listener has answered at one address, better ones get a moment to answer too, so that
// all callers end up on one network, whichever happened to be quickest.
Probe* Dialer::settle_on_best() {
  const auto first = std::ranges::find_if(probes_, &Probe::proven);
  if (first == probes_.end()) return nullptr;
  const int port = first->endpoint().port;
  for (auto probe = probes_.begin(); probe != first; ++probe) {
    if (probe->resting() && probe->endpoint().port == port) probe->connect(deadline_.waited());
  }
  const Seconds settle_by = deadline_.waited() + Seconds{1};
  while (true) {
    const bool out_of_time = deadline_.waited() >= settle_by;
    const auto best = std::ranges::find_if(probes_, [&](const Probe& probe) {
      return probe.proven() || (!out_of_time && !probe.resting() && probe.endpoint().port == port);
    });
    if (best == probes_.end()) return nullptr;
    if (best->proven()) return &*best;
    advance_probes(kLongestWait);
  }
}

void Dialer::check_for_denial() const {
  for (const Probe& probe : probes_) {
    const auto since = probe.denied_since();
    if (!since || (deadline_.waited() - *since < kRetryAfterDenial && !deadline_.timed_out())) {
      continue;
    }
    throw UsageError(fmt::format("the job at port {} refused this process on host {}, since they "
                                 "have no secret in common",
                                 probe.endpoint().port, host_name()),
                     kShareASecret);
  }
}

std::optional<Message> await_welcome(Channel& channel, Message hello, Deadline& deadline) {
  channel.send(std::move(hello));
  Seconds heard_at = deadline.waited();
  while (!channel.ended() && deadline.waited() - heard_at < deadline.silence_limit()) {
    if (const auto stop = deadline.stop_request()) {
      channel.send(to_message(*stop));
      throw_abort(*stop);
    }
    std::vector<pollfd> sockets{channel.interest()};
    deadline.wait(sockets);
    if (channel.exchange()) heard_at = deadline.waited();
    while (auto message = channel.pop()) {
      if (message->kind == MessageKind::kAbort) throw_abort(read_abort(*message));
      if (message->kind == MessageKind::kWelcome) return message;
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
