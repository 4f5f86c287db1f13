#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/net/channel.h"
#include "cluster/rendezvous/admission.h"

namespace lockstep::watch {

/// What a rank has once all have met.
struct Meeting {
  /// Rank 0 knows all ranks; the others know rank 0 and, last, themselves.
  std::vector<Member> members;
  std::string local_address;
  /// By the peer's rank. Rank 0 has a place for every rank; the others have one, for rank 0.
  std::vector<Channel> channels;
  int node_count = 1;
  int node_size = 1;
};

/// Returns when all ranks have arrived. Throws UsageError, Error or Stopped if they cannot.
[[nodiscard]] Meeting meet(const LinkOptions& options);

// The two sides of meet(), and what they share.

[[nodiscard]] Meeting host_meeting(const LinkOptions& options, const Hello& self);
[[nodiscard]] Meeting join_meeting(const LinkOptions& options, const Hello& self);

/// The clock of a rendezvous.
class Patience {
 public:
  explicit Patience(const LinkOptions& options) : options_(&options) {}

  /// Waits for a socket, for `longest` at most, which must be 100 ms or less.
  void wait(std::vector<pollfd>& sockets, Seconds longest);
  [[nodiscard]] Seconds waited() const { return waited_; }
  [[nodiscard]] bool timed_out() const { return waited_ >= options_->timeout; }
  /// True once after 10 s, and then once every 30 s.
  [[nodiscard]] bool time_to_speak();
  /// A quick rendezvous is not interrupted, so that the ranks can stop together and save.
  [[nodiscard]] std::optional<Abort> stop_request() const;

 private:
  const LinkOptions* options_;
  RunningClock clock_;
  Seconds waited_{0};
  Seconds next_word_{10};
};

[[nodiscard]] Message to_message(const Abort& abort);
[[nodiscard]] Abort read_abort(const Message& message);
/// Throws the exception that has its exit status.
[[noreturn]] void throw_abort(const Abort& abort);

}  // namespace lockstep::watch
