#pragma once
#include "base/net/channel.h"
#include "base/net/sockets.h"
#include "base/os/running_clock.h"

namespace lockstep::watch {

/// Knocks at one endpoint, again and again, until what answers there proves to be rank 0.
class Probe {
 public:
  Probe(Endpoint endpoint, std::string token)
      : endpoint_(std::move(endpoint)), token_(std::move(token)) {}

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] Channel& channel() { return channel_; }
  [[nodiscard]] bool resting() const { return stage_ == Stage::kResting; }
  [[nodiscard]] bool proven() const { return stage_ == Stage::kProven; }
  [[nodiscard]] Seconds next_knock() const { return next_knock_; }
  /// When something first took a connection here, if nothing has since shown this job's tag.
  [[nodiscard]] std::optional<Seconds> stranger_since() const { return stranger_since_; }

  /// Starts a new connection.
  void knock(Seconds now);
  /// Takes the handshake as far as it can go without waiting.
  void advance(Seconds now);

 private:
  enum class Stage : std::uint8_t { kResting, kAwaitingGreeting, kAwaitingProof, kProven };

  /// Returns whether the message is what rank 0 would send.
  bool answer(const Message& message);
  void rest(Seconds now);

  Endpoint endpoint_;
  std::string token_;
  Channel channel_;
  Stage stage_ = Stage::kResting;
  std::string challenges_;
  Seconds knocked_at_{0};
  Seconds next_knock_{0};
  std::optional<Seconds> stranger_since_;
};

}  // namespace lockstep::watch
