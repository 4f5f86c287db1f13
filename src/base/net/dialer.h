#pragma once
#include <optional>
#include <vector>

#include "base/net/channel.h"
#include "base/net/credentials.h"
#include "base/net/deadline.h"
#include "base/net/handshake.h"
#include "base/net/sockets.h"

/// The caller's side of a meeting. gather.h has the listener's.
namespace lockstep {

/// Connects to one endpoint, again and again, until what answers proves to be the job's listener.
class Probe {
 public:
  Probe(Endpoint endpoint, const Credentials& credentials)
      : endpoint_(std::move(endpoint)), credentials_(&credentials) {}

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] Channel& channel() { return channel_; }
  [[nodiscard]] bool resting() const { return stage_ == Stage::kResting; }
  [[nodiscard]] bool proven() const { return stage_ == Stage::kProven; }
  [[nodiscard]] Seconds next_try() const { return next_try_; }
  /// When something first took a connection here, if nothing has since shown this job's tag.
  [[nodiscard]] std::optional<Seconds> stranger_since() const { return stranger_since_; }
  /// When the listener here first said that it has no key in common with this process.
  [[nodiscard]] std::optional<Seconds> denied_since() const { return denied_since_; }

  void connect(Seconds now);
  /// Takes the handshake as far as it can go without waiting.
  void advance(Seconds now);

 private:
  enum class Stage : std::uint8_t { kResting, kAwaitingGreeting, kAwaitingProof, kProven };

  /// Returns whether the handshake may go on.
  bool answer(const Message& message, Seconds now);
  void send_proofs(const Message& greeting);
  void rest(Seconds now);

  Endpoint endpoint_;
  const Credentials* credentials_;
  Channel channel_;
  Stage stage_ = Stage::kResting;
  std::string transcript_;
  std::vector<Key> keys_;
  Seconds connected_at_{0};
  Seconds next_try_{0};
  std::optional<Seconds> stranger_since_;
  std::optional<Seconds> denied_since_;
};

/// Looks for the job's listener at several endpoints at once, so that no silent one delays the
/// rest.
class Dialer {
 public:
  Dialer(const Credentials& credentials, Deadline& deadline)
      : credentials_(credentials), deadline_(deadline) {}

  /// Call it until it gives a channel; a call takes about 100 ms. `endpoints` has the best first.
  /// Throws UsageError if the listener has no key in common with this process, and as the
  /// deadline's stop request says.
  [[nodiscard]] std::optional<Channel> dial(const std::vector<Endpoint>& endpoints);
  [[nodiscard]] const std::vector<Probe>& probes() const { return probes_; }

 private:
  void keep_probes_for(const std::vector<Endpoint>& endpoints);
  void advance_probes(Seconds longest_wait);
  [[nodiscard]] Probe* settle_on_best();
  void check_for_denial() const;

  const Credentials& credentials_;
  Deadline& deadline_;
  std::vector<Probe> probes_;
};

/// Sends `hello`, and returns the kWelcome that comes once all peers are there; or nothing, if the
/// listener ends or falls silent. It keeps the time-out, since it knows who is missing. Throws if
/// it refuses this process or gives up, and as the deadline's stop request says.
[[nodiscard]] std::optional<Message> await_welcome(Channel& channel, Message hello,
                                                   Deadline& deadline);

}  // namespace lockstep
