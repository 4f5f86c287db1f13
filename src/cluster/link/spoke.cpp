// The watchdog of a rank other than 0: relays messages, and watches only rank 0.
#include "cluster/link/protocol.h"
#include "cluster/link/role.h"

namespace lockstep {
namespace {

/// How long a rank that knows of a failure waits for rank 0. Launchers kill all ranks as soon as
/// one exits, so rank 0, which reports the cause, should be the first.
constexpr Seconds kLinger{4};

class Spoke final : public Role {
 public:
  Spoke(Situation& situation, PeerSockets& peer_sockets, Mailbox& mailbox)
      : situation_(situation), peer_sockets_(peer_sockets), mailbox_(mailbox) {}

  void on_message(int sender, Message message) override {
    if (sender == 0) {
      from_hub(std::move(message));
    } else if (!failure_) {
      to_hub(std::move(message));
    }
  }

  void on_ended(int /*peer*/) override {
    if (!failure_ && !done_) conclude(unexpected_end(situation_.views.front(), situation_.self()));
    done_ = true;
  }

  void on_tick() override {
    if (done_) return;
    auto silence = diagnose_silence(situation_.views, situation_.now, situation_.timeout);
    if (!failure_) {
      if (silence) conclude(std::move(*silence));
      done_ = failure_.has_value();
    } else if (silence || situation_.now >= leave_by_) {
      if (!failure_->from_main_rank) failure_->silent_rank = 0;
      done_ = true;
    }
    if (failure_ && !failure_->from_main_rank && peer_sockets_.has_lost_host_of(0)) {
      failure_->silent_rank.reset();
    }
  }

  [[nodiscard]] bool done() const override { return done_; }
  [[nodiscard]] std::optional<Failure> failure() const override { return failure_; }

 private:
  void to_hub(Message message) {
    if (message.kind == MessageKind::kFailure) conclude(read_failure(message));
    if (message.kind == MessageKind::kCall)
      finishing_ = operation_of(message) == Operation::kFinish;
    peer_sockets_.send(0, share(std::move(message)));
  }

  void from_hub(Message message) {
    if (message.kind == MessageKind::kFailure) {
      failure_ = read_failure(message);  // It may know of an earlier cause than this rank's own.
      leave_by_ = situation_.now + kLinger;
      peer_sockets_.send(0, share({MessageKind::kFailureSeen}));
    } else if (message.kind == MessageKind::kStop) {
      mailbox_.raise_stop_hint();
    } else if (!failure_ &&
               (message.kind == MessageKind::kResult || message.kind == MessageKind::kValue)) {
      if (finishing_ && message.kind == MessageKind::kResult) done_ = true;
      mailbox_.deliver(std::move(message));
    }
  }

  /// Holds a failure that rank 0 has not confirmed.
  void conclude(Failure failure) {
    failure.from_main_rank = false;
    failure.silent = situation_.members.front();  // No other rank can be found silent from here.
    failure_ = std::move(failure);
    leave_by_ = situation_.now + kLinger;
  }

  Situation& situation_;
  PeerSockets& peer_sockets_;
  Mailbox& mailbox_;
  bool finishing_ = false;
  bool done_ = false;
  std::optional<Failure> failure_;
  Seconds leave_by_{0};
};

}  // namespace

std::unique_ptr<Role> make_spoke(Situation& situation, PeerSockets& peer_sockets,
                                 Mailbox& mailbox) {
  return std::make_unique<Spoke>(situation, peer_sockets, mailbox);
}

}  // namespace lockstep
