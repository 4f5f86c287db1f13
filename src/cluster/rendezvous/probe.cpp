#include "cluster/rendezvous/probe.h"

#include "base/hash.h"
#include "cluster/rendezvous/admission.h"

namespace lockstep::watch {

void Probe::knock(Seconds now) {
  channel_ = Channel(start_connecting(endpoint_));
  stage_ = Stage::kAwaitingGreeting;
  knocked_at_ = now;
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
      if (!answer(*message)) throw ProtocolError("this is not rank 0 of this job");
    }
  } catch (const ProtocolError&) {
    channel_ = {};
  }
  // The system's own retries of an unanswered connection come ever more slowly.
  const Seconds patience{connected ? 30 : 4};
  if (channel_.ended() || (!proven() && now - knocked_at_ > patience)) rest(now);
}

bool Probe::answer(const Message& message) {
  if (stage_ == Stage::kAwaitingGreeting && message.kind == Kind::kGreeting &&
      is_signed(token_, Purpose::kTag, message.text(0), message.text(1))) {
    const std::string challenge = random_hex(16);
    challenges_ = message.text(0) + challenge;
    channel_.send(
        Message{Kind::kRankProof, {challenge, sign(token_, Purpose::kRank, challenges_)}});
    stranger_since_.reset();
    stage_ = Stage::kAwaitingProof;
    return true;
  }
  if (stage_ == Stage::kAwaitingProof && message.kind == Kind::kMainProof &&
      is_signed(token_, Purpose::kMain, challenges_, message.text(0))) {
    channel_.trust();
    stage_ = Stage::kProven;
    return true;
  }
  return false;
}

void Probe::rest(Seconds now) {
  channel_ = {};
  stage_ = Stage::kResting;
  // Eager while the ranks are starting together, gentle once rank 0 is clearly late.
  next_knock_ = now + std::clamp(now / 8, Seconds{0.01}, Seconds{1});
}

}  // namespace lockstep::watch
