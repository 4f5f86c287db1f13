// Rank 0's watchdog: completes collectives, keeps the store, and decides whether the job has
// failed.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <thread>

#include "base/console.h"
#include "cluster/link/protocol.h"
#include "cluster/link/role.h"
#include "cluster/link/slow_rank.h"

namespace lockstep {
namespace {

/// How long the last message to the ranks may take to be confirmed.
constexpr Seconds kLastMessageWait{1};

bool is_same_collective(const Call& a, const Call& b) {
  return a.operation == b.operation && a.root == b.root &&
         a.report.waiting_in == b.report.waiting_in && a.report.sequence == b.report.sequence;
}

/// The call's name, with whatever sets it apart from another of the same name.
std::string distinguish(const Call& call, const Call& other) {
  const std::string& name = call.report.waiting_in;
  if (name != other.report.waiting_in) return name;
  if (call.root != other.root) return fmt::format("{} from rank {}", name, call.root);
  return fmt::format("{}, collective number {},", name, call.report.sequence);
}

/// A full pipe blocks whoever prints, and the watchdog must go on.
void warn_aside(std::string warning) {
  std::thread([text = std::move(warning)] { console::warn(text); }).detach();
}

class Hub final : public Role {
 public:
  Hub(Situation& situation, PeerSockets& peer_sockets, Mailbox& mailbox)
      : situation_(situation),
        peer_sockets_(peer_sockets),
        mailbox_(mailbox),
        calls_(situation.views.size()) {
    for (int rank = 1; rank < std::ssize(calls_); ++rank) remaining_.insert(rank);
  }

  void on_message(int sender, Message message) override {
    if (message.kind == MessageKind::kFailureSeen) remaining_.erase(sender);
    if (job_failure_) return;
    switch (message.kind) {
      case MessageKind::kFailure:
        return fail_job_with(read_failure(message));
      case MessageKind::kStop:
        mailbox_.raise_stop_hint();
        if (!std::exchange(stop_sent_, true))
          peer_sockets_.send_to_all(share({MessageKind::kStop}));
        return;
      case MessageKind::kCall:
        return take_call(sender, read_call(std::move(message)));
      case MessageKind::kPut:
        store_[message.text(0)] = message.take(1);
        return answer_requests(message.text(0));
      case MessageKind::kGet:
        requests_[message.text(0)].push_back({sender, message.text(1)});
        return answer_requests(message.text(0));
      default:
        return;
    }
  }

  void on_ended(int peer) override {
    remaining_.erase(peer);
    if (!leave_by_) fail_job_with(unexpected_end(situation_.views[peer], situation_.self()));
  }

  void on_tick() override {
    if (leave_by_) return;
    if (auto failure = diagnose_stall(situation_.views, situation_.now, situation_.timeout)) {
      return fail_job_with(std::move(*failure));
    }
    auto notice = long_wait_notice(situation_.views, situation_.timeout);
    if (!std::exchange(notice_given_, notice.has_value()) && notice) warn_aside(std::move(*notice));
    if (auto slow = slow_ranks_.observe(situation_.views, situation_.now))
      warn_aside(std::move(*slow));
  }

  [[nodiscard]] bool done() const override {
    return leave_by_ && (remaining_.empty() || situation_.now >= *leave_by_);
  }
  [[nodiscard]] std::optional<Failure> failure() const override { return job_failure_; }

 private:
  struct Request {
    int rank = 0;
    std::string number;
  };

  void fail_job_with(Failure failure) {
    if (failure.silent_rank) {
      failure.silent = situation_.members.at(*failure.silent_rank);
      remaining_.erase(*failure.silent_rank);
      if (peer_sockets_.has_lost_host_of(*failure.silent_rank)) failure.silent_rank.reset();
    }
    peer_sockets_.send_to_all(share(to_message(failure)));
    job_failure_ = std::move(failure);
    leave_by_ = situation_.now + kLastMessageWait;
  }

  void take_call(int rank, Call call) {
    calls_[rank] = std::move(call);
    if (++call_count_ < calls_.size()) return;
    call_count_ = 0;
    const auto odd = std::ranges::find_if_not(
        calls_, [&](const Call& each) { return is_same_collective(each, calls_[0]); });
    if (odd == calls_.end()) return complete_collective();

    std::vector<RankView> views = situation_.views;
    for (RankView& view : views) {
      const Call& own = calls_[view.rank];
      view.report = own.report;
      view.report.waiting_in = distinguish(own, is_same_collective(own, *odd) ? calls_[0] : *odd);
    }
    fail_job_with(different_collectives(views));
  }

  void complete_collective() {
    const Operation operation = calls_[0].operation;
    if (operation == Operation::kScatter)
      return scatter(std::move(calls_.at(calls_[0].root).parts));
    Message result{MessageKind::kResult};
    if (operation == Operation::kBroadcast) {
      result.fields.push_back(std::move(calls_.at(calls_[0].root).bytes));
    } else if (operation == Operation::kFirstNonempty) {
      const auto first =
          std::ranges::find_if(calls_, [](const Call& call) { return !call.bytes.empty(); });
      result.fields.push_back(first == calls_.end() ? "" : std::move(first->bytes));
    } else if (operation == Operation::kGather || operation == Operation::kAllGather) {
      for (Call& call : calls_) result.fields.push_back(std::move(call.bytes));
    }
    if (operation == Operation::kGather) {
      peer_sockets_.send_to_all(share({MessageKind::kResult}));
      mailbox_.deliver(std::move(result));
      return;
    }
    // Stay until the ranks have hung up: closing first could destroy what they have yet to read.
    if (operation == Operation::kFinish) leave_by_ = situation_.now + kLastMessageWait;
    SharedMessage shared = share(std::move(result));
    peer_sockets_.send_to_all(shared);
    mailbox_.deliver(std::move(shared));
  }

  void scatter(std::vector<std::string> parts) {
    for (int rank = 0; rank < std::ssize(calls_); ++rank) {
      answer(rank, {MessageKind::kResult, {std::move(parts.at(rank))}});
    }
  }

  void answer(int rank, Message message) {
    if (rank == 0) {
      mailbox_.deliver(std::move(message));
    } else {
      peer_sockets_.send(rank, share(std::move(message)));
    }
  }

  void answer_requests(const std::string& key) {
    const auto entry = store_.find(key);
    if (entry == store_.end()) return;
    for (const Request& request : requests_[key]) {
      answer(request.rank, {MessageKind::kValue, {request.number, entry->second}});
    }
    requests_.erase(key);
  }

  Situation& situation_;
  PeerSockets& peer_sockets_;
  Mailbox& mailbox_;
  std::vector<Call> calls_;  ///< No rank leaves a collective before all are in it, so one each.
  std::size_t call_count_ = 0;
  std::map<std::string, std::string> store_;
  std::map<std::string, std::vector<Request>> requests_;
  SlowRankWatch slow_ranks_;
  bool stop_sent_ = false;
  bool notice_given_ = false;
  std::optional<Failure> job_failure_;
  std::optional<Seconds> leave_by_;  ///< Set once the job is over, for good or ill.
  std::set<int> remaining_;          ///< Ranks that may not know that it is.
};

}  // namespace

std::unique_ptr<Role> make_hub(Situation& situation, PeerSockets& peer_sockets, Mailbox& mailbox) {
  return std::make_unique<Hub>(situation, peer_sockets, mailbox);
}

}  // namespace lockstep
