#include "cluster/elastic/elastic_group.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/console.h"
#include "base/error_text.h"
#include "base/hash.h"
#include "base/net/sockets.h"
#include "base/os/running_clock.h"
#include "base/text.h"
#include "cluster/elastic/batch_script.h"
#include "cluster/elastic/lease.h"
#include "cluster/elastic/reach.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {
namespace {

using Notice = Board::Notice;

constexpr Seconds kPostInterval{0.5};
constexpr Seconds kRetryInterval{1};
constexpr int kWaitMilliseconds = 25;
constexpr int kBadInputStatus = 2;
constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
constexpr Seconds kQuietWait{10};

struct FinishedElsewhere : std::exception {};

UniqueFd listen_anywhere(bool on_loopback) {
  UniqueFd listener = listen_at({on_loopback ? kLoopback : "", 0});
  if (!listener) throw Error("cannot listen on any port of " + host_name(), "check its network");
  return listener;
}

std::string hosts_of(const std::vector<Applicant>& applicants) {
  constexpr std::size_t kMostShown = 8;
  std::set<std::string> distinct;
  for (const Applicant& one : applicants) distinct.insert(one.host);
  std::vector<std::string> hosts(distinct.begin(), distinct.end());
  if (hosts.size() > kMostShown) {
    hosts.resize(kMostShown);
    hosts.emplace_back("...");
  }
  return join(hosts, ", ");
}

}  // namespace

/// The clocks of one wait for a generation.
struct ElasticGroup::Wait {
  Seconds began = steady_now();
  std::optional<Seconds> noticed{};     ///< That the last one's ranks are to end.
  std::optional<Seconds> had_enough{};  ///< Nodes for a first start.
  Seconds tried{0};                     ///< To reach the others.
  bool has_spoken = false;
};

ElasticGroup::ElasticGroup(ElasticPlan plan)
    : plan_(std::move(plan)),
      listener_(listen_anywhere(plan_.is_on_loopback)),
      self_{.id = random_hex(8),
            .job = sha256_hex(plan_.job).substr(0, 16),
            .host = host_name(),
            .node = plan_.node,
            .order = plan_.order,
            .ranks = plan_.ranks,
            .addresses =
                plan_.is_on_loopback ? std::vector<std::string>{kLoopback} : interface_addresses(),
            .port = local_endpoint(listener_.get()).port,
            .may_found = plan_.may_found},
      board_(plan_.directory, self_.id),
      latest_(board_.latest()) {
  if (self_.addresses.empty()) self_.addresses = {kLoopback};
}

void ElasticGroup::stay_alive() {
  while (accept_from(listener_.get())) {
  }
  if (steady_now() - posted_at_ < kPostInterval) return;
  board_.post(self_);
  posted_at_ = steady_now();
}

ElasticPlace ElasticGroup::begin_attempt(SignalInbox& signals) {
  if (std::exchange(signals_, &signals) == nullptr) await_place(signals);
  if (!is_member()) {
    if (latest_.exit_status == 0) throw FinishedElsewhere();
    throw Error("the job has ended without this node: " + latest_.cause, "see its other nodes");
  }
  news_ = {};
  last_members_ = latest_.members;
  ElasticPlace place{.generation = latest_, .nodes = count_nodes(latest_.members)};
  std::vector<std::string> nodes;
  for (const Applicant& one : latest_.members) {
    if (std::ranges::count(nodes, one.node) == 0) nodes.push_back(one.node);
    if (one.id == self_.id) {
      place.first_rank = place.world_size;
      place.first_local_rank = place.local_world_size;
    }
    place.world_size += one.ranks;
    place.local_world_size += one.node == self_.node ? one.ranks : 0;
  }
  place.node_rank = static_cast<int>(std::ranges::find(nodes, self_.node) - nodes.begin());
  place.variables = {{kLeaseVariable, board_.path_of(latest_.number + 1)},
                     {kElasticJobVariable, latest_.run_id},
                     {kLastFailureVariable, latest_.cause},
                     {"LOCKSTEP_ATTEMPT", std::to_string(latest_.restarts)}};
  return place;
}

OtherNodes::News ElasticGroup::exchange(const News& here) {
  const std::int64_t number = latest_.number;
  const Seconds posted_before = posted_at_;
  stay_alive();
  if (here.failed && !std::exchange(news_.failed, true)) board_.give(Notice::kFailed, number);
  if (signals_->stop_signal() != 0 && std::exchange(news_.stop_signal, SIGTERM) == 0) {
    board_.give(Notice::kRegroup, number);  // Only this node is to leave.
  }
  if (posted_at_ == posted_before) return news_;

  const auto next = board_.read(number + 1);
  const bool has_finished = next && next->members.empty() && next->exit_status == 0;
  news_.failed = news_.failed || (next && !has_finished) || board_.has(Notice::kFailed, number);
  if (latest_.members.front().id == self_.id && !news_.failed) look_for_arrivals();
  if (board_.has(Notice::kRegroup, number)) news_.stop_signal = SIGTERM;
  return news_;
}

void ElasticGroup::look_for_arrivals() {
  if (std::ssize(latest_.members) >= plan_.most_members ||
      steady_now() - looked_at_ < kRetryInterval)
    return;
  looked_at_ = steady_now();
  const auto has_arrived = [&](const Applicant& one) {
    return one.job == self_.job && one.wants > latest_.number && one.follows == self_.id &&
           latest_.find(one.id) == nullptr;
  };
  if (std::ranges::any_of(board_.living(), has_arrived))
    board_.give(Notice::kRegroup, latest_.number);
}

Outcome ElasticGroup::agree(const Outcome& here, SignalInbox& signals) {
  if (signals.stop_signal() != 0) {
    board_.give(Notice::kRegroup, latest_.number);
    return here;
  }
  const bool has_failed = here.failed() || news_.failed;
  // A stop for lack of time has a status of its own, and ends the job whoever has arrived.
  const bool regroups = board_.has(Notice::kRegroup, latest_.number) &&
                        std::ranges::count(kStopSignals, here.exit_status - 128) > 0;
  // Bad input just after nodes have joined may be theirs alone, so they leave, and the rest try.
  const auto newcomers = std::ranges::count_if(latest_.members, &Applicant::is_new);
  const bool may_be_theirs = newcomers > 0 && newcomers < std::ssize(latest_.members);
  const bool is_bad_input = here.exit_status == kBadInputStatus;
  if (is_bad_input ? !may_be_theirs : !has_failed && !regroups) return end_job(here);
  if (is_bad_input && latest_.find(self_.id)->is_new) {
    board_.give(Notice::kFailed, latest_.number);
    return here;
  }
  if (has_failed) board_.give(Notice::kFailed, latest_.number);
  if (here.ranks_remain) return here;

  self_.ending = has_failed ? static_cast<int>(std::max(here.ending, Ending::kStopped)) : 0;
  self_.cause = here.failed() ? here.message : "";
  const std::int64_t before = latest_.number;
  try {
    await_place(signals);
  } catch (const Stopped& stopped) {
    return {Ending::kStopped, 128 + stopped.signal, stopped.what()};
  } catch (const Error& error) {
    return {Ending::kReported, 1, error.what()};
  }
  // Any program but lockstep's may finish on one node before it fails on another.
  if (here.failed() && latest_.members.empty() && latest_.number == before + 1 &&
      latest_.exit_status == 0) {
    Outcome own = here;
    own.may_restart = false;
    return own;
  }
  return outcome_of_latest();
}

Outcome ElasticGroup::end_job(const Outcome& here) {
  board_.propose({.number = latest_.number + 1,
                  .run_id = latest_.run_id,
                  .cause = here.message,
                  .exit_status = here.exit_status});
  end_ = End::kOver;
  return here;
}

void ElasticGroup::close(int status) {
  if (last_members_.empty() || status > 128 || (end_ == End::kNone && !latest_.members.empty()))
    return;
  board_.post(self_);
  std::vector<Applicant> silent = board_.silent();
  std::erase_if(silent, [&](const Applicant& one) { return one.job != self_.job; });
  const auto first_left = std::ranges::find_if(last_members_, [&](const Applicant& one) {
    return std::ranges::count(silent, one.id, &Applicant::id) == 0;
  });
  if (first_left == last_members_.end() || first_left->id != self_.id) return;
  const BatchScript script(current_environment());
  if (end_ == End::kTooFew && script.requeue()) return;
  script.end(status, std::ranges::count(silent, script.host(), &Applicant::host) > 0);
}

Outcome ElasticGroup::outcome_of_latest() const {
  const bool has_ended = latest_.members.empty();
  const int status = latest_.exit_status;
  if (has_ended && status == 0) return {};
  if (has_ended) {
    return {.ending = status > 128 ? Ending::kStopped : Ending::kReported,
            .exit_status = status,
            .message = latest_.cause,
            .reported = true};
  }
  const bool speaks = !plan_.output_merged || latest_.members.front().id == self_.id;
  const std::string plan =
      fmt::format("going on with {} ({})", count_of(count_nodes(latest_.members), "node"),
                  hosts_of(latest_.members));
  const std::string cause = split_error(latest_.cause).cause;
  return {.ending = Ending::kReported,
          .exit_status = 1,
          .message = !speaks         ? ""
                     : cause.empty() ? plan
                                     : cause + "\n  " + plan,
          .may_restart = true};
}

void ElasticGroup::adopt(Generation generation) {
  latest_ = std::move(generation);
  self_.wants = latest_.number + (is_member() ? 0 : 1);
  self_.follows = self_.among = self_.cause = "";
  self_.ending = 0;
  self_.has_seen_job = self_.has_seen_job || is_member();
  self_.is_new = self_.is_new && !is_member();
  posted_at_ = {};
}

void ElasticGroup::await_place(SignalInbox& signals) {
  self_.wants = latest_.number + 1;
  self_.free_port = local_endpoint(listen_anywhere(plan_.is_on_loopback).get()).port;
  posted_at_ = {};
  for (Wait wait;; ::poll(nullptr, 0, kWaitMilliseconds)) {
    signals.take_while_idle();
    if (const int signal = signals.stop_signal()) {
      throw Stopped(signal, "stopped by " + signal_name(signal) + " while waiting for other nodes");
    }
    while (auto next = board_.read(latest_.number + 1)) {
      adopt(std::move(*next));
      wait = {};
      const bool is_over = latest_.members.empty() && self_.has_seen_job;
      if (is_member() || is_over) return stay_alive();
    }
    stay_alive();
    const std::vector<Applicant> living = board_.living();
    if (waits_for_ranks(living, wait)) continue;
    std::vector<Applicant> ready;
    std::ranges::copy_if(living, std::back_inserter(ready), [&](const Applicant& one) {
      return one.job == self_.job && one.wants == self_.wants;
    });
    try_to_start(ready, wait);
    const Seconds waited = steady_now() - wait.began;
    if (waited > plan_.join_timeout) give_up(ready);
    if (waited > kQuietWait && !std::exchange(wait.has_spoken, true) &&
        (!plan_.output_merged || (!ready.empty() && ready.front().id == self_.id))) {
      console::warn(fmt::format(
          "{} waits up to {:g} s for more nodes: the job takes at least {}, and has {}", self_.host,
          plan_.join_timeout.count(), plan_.min_nodes, describe_present(ready)));
    }
  }
}

bool ElasticGroup::waits_for_ranks(const std::vector<Applicant>& living, Wait& wait) {
  const auto running = std::ranges::find_if(living, [&](const Applicant& one) {
    return latest_.find(one.id) != nullptr && one.wants <= latest_.number;
  });
  if (running == living.end()) return false;
  if (running->job != self_.job) {
    throw UsageError(
        fmt::format("{} is in use by another job, on {}", board_.directory().parent_path().string(),
                    running->host),
        "give a node that is to join the same command and options, or this job another --run-dir");
  }
  self_.has_seen_job = true;
  if (board_.has(Notice::kFailed, latest_.number) || board_.has(Notice::kRegroup, latest_.number)) {
    if (!wait.noticed) wait.noticed = steady_now();
    if (steady_now() - *wait.noticed > plan_.ranks_end_within) return false;
  } else if (steady_now() - wait.tried > kRetryInterval) {  // This node is a spare, or is cut off.
    if (wait.tried == Seconds{0})
      console::warn(self_.host + " waits to join the job, which is running without it");
    const auto leader = reach_first({&latest_.members.front(), 1});
    self_.follows = leader ? leader->id : "";
    self_.among.clear();
    wait.tried = steady_now();
    posted_at_ = {};
  }
  wait.began = steady_now();
  return true;
}

void ElasticGroup::try_to_start(const std::vector<Applicant>& ready, Wait& wait) {
  const auto own = std::ranges::find(ready, self_.id, &Applicant::id);
  if (own == ready.end()) return;
  const std::string signature = signature_of(ready);
  if (self_.among != signature || steady_now() - wait.tried > 2 * kRetryInterval) {
    const Reached leader = reach_first({ready.begin(), own}).value_or(Reached{self_.id, ""});
    std::tie(self_.follows, self_.via, self_.among) =
        std::tie(leader.id, leader.address, signature);
    wait.tried = steady_now();
    posted_at_ = {};
    return;
  }
  std::vector<Applicant> group = largest_group(ready, plan_.most_members);
  if (count_nodes(group) < plan_.min_nodes || group.front().id != self_.id) return;
  const bool is_first = std::ranges::none_of(group, &Applicant::has_seen_job);
  if (is_first) {
    if (!wait.had_enough) wait.had_enough = steady_now();
    const bool is_last_call_over =
        plan_.last_call &&
        steady_now() - *wait.had_enough >= std::min(*plan_.last_call, plan_.join_timeout / 2);
    if (std::ranges::none_of(group, &Applicant::may_found)) return;
    if (std::ssize(group) < plan_.most_members && !is_last_call_over) return;
  }
  Generation next = succeed(latest_, board_.has(Notice::kAdvanced, latest_.number),
                            std::move(group), plan_.most_repeats);
  next.number = latest_.number + 1;
  board_.propose(next);
}

std::string ElasticGroup::describe_present(const std::vector<Applicant>& ready) const {
  std::string text = fmt::format("{} ({})", count_of(count_nodes(ready), "node"), hosts_of(ready));
  const std::vector<Applicant> group = largest_group(ready, plan_.most_members);
  if (!group.empty() && group.size() < ready.size())
    text += fmt::format(", of which {} can reach each other", count_nodes(group));
  std::vector<Applicant> others = board_.living();
  std::erase_if(others, [&](const Applicant& one) { return one.job == self_.job; });
  return others.empty() ? text : text + "; another command waits there on " + hosts_of(others);
}

void ElasticGroup::give_up(const std::vector<Applicant>& ready) {
  end_ = End::kTooFew;
  const std::string present = describe_present(ready);
  if (self_.has_seen_job) {
    throw Error(fmt::format("{}the job needs {}, but for {:g} s it has had {}",
                            self_.cause.empty() ? "" : split_error(self_.cause).cause + "\n  ",
                            count_of(plan_.min_nodes, "node"), plan_.join_timeout.count(), present),
                "run the same command again when more are back; it resumes");
  }
  throw Error(fmt::format("the job cannot start: after {:g} s, {} has {}",
                          plan_.join_timeout.count(), board_.directory().string(), present),
              "start all nodes, that of any --rdzv-endpoint among them, by one command, with a run "
              "directory that "
              "all of them see");
}

int supervise_elastically(
    ElasticPlan plan, SupervisorOptions options,
    const std::function<std::vector<RankCommand>(const ElasticPlace&)>& commands) {
  plan.most_repeats = std::max(plan.most_repeats, options.max_restarts);
  plan.ranks_end_within =
      std::max(options.policy.stop_grace, options.policy.failure_grace) + Seconds{5};
  ElasticGroup group(std::move(plan));
  options.ranks = [&](int /*attempt*/, SignalInbox& signals) {
    const ElasticPlace place = group.begin_attempt(signals);
    std::vector<RankCommand> ranks = commands(place);
    for (RankCommand& rank : ranks) {
      for (const auto& [name, value] : place.variables) rank.command.environment[name] = value;
    }
    return ranks;
  };
  options.max_restarts = kRestartsAsAgreed;
  options.other_nodes = &group;
  try {
    const int status = supervise(options);
    group.close(status);
    return status;
  } catch (const FinishedElsewhere&) {
    console::info("the job has finished without this node");
    return 0;
  } catch (const Stopped& stopped) {
    console::warn(stopped.what());
    return 128 + stopped.signal;
  } catch (const UsageError& error) {
    console::error(error.what());
    return kBadInputStatus;
  }
}

}  // namespace lockstep
