#include "engine/comm/collective_scheduler.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <tuple>

#include "engine/comm/group.h"

namespace lockstep {
namespace {

constexpr double kAtOnce = -1;
constexpr double kFinished = 1e18;

}  // namespace

/// Doubles, since those are what every engine sums. They hold any count exactly.
struct CollectiveScheduler::Request {
  double round = 0;
  double sequence = 0;
  double topic = 0;
  double subject = 0;
  std::array<double, 2> amounts{};

  [[nodiscard]] auto order() const { return std::tuple(round, sequence, topic, subject); }
  [[nodiscard]] bool meets(const Request& other) const {
    return round == other.round && topic == other.topic && subject == other.subject;
  }
};

bool CollectiveScheduler::has_topics() const {
  return std::ranges::any_of(services_, [](const Service& service) { return service != nullptr; });
}

void CollectiveScheduler::begin_round(std::int64_t round) {
  round_ = round;
  asked_in_round_ = 0;
}

void CollectiveScheduler::ask(Topic topic, std::int64_t subject, Amounts amounts) {
  const bool at_once = topic <= kReduceBucket;
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const Request mine{at_once ? kAtOnce : real(round_.value()),
                     at_once ? 0 : real(asked_in_round_++),
                     real(topic),
                     real(subject),
                     {real(amounts[0]), real(amounts[1])}};
  while (!run_earliest(mine)) {
  }
}

void CollectiveScheduler::drain() {
  round_.reset();
  if (!has_topics()) return;
  while (!run_earliest({.round = kFinished})) {
  }
}

bool CollectiveScheduler::run_earliest(const Request& mine) {
  std::vector<Request> all(group_.size());
  all[group_.rank()] = mine;
  const auto count = static_cast<std::int64_t>(all.size() * sizeof(Request) / sizeof(double));
  group_.all_reduce("a collective of the step", at::from_blob(all.data(), {count}, at::kDouble));

  const Request first = std::ranges::min(all, {}, &Request::order);
  if (first.round == kFinished) return true;
  const auto whole = [](double real) { return static_cast<std::int64_t>(real); };
  Operation operation{.subject = whole(first.subject), .number = ++carried_out_};
  for (const Request& request : all) {
    const Amounts amounts{whole(request.amounts[0]), whole(request.amounts[1])};
    operation.askers.push_back(request.meets(first) ? std::optional(amounts) : std::nullopt);
  }
  const c10::NoGradGuard no_grad;
  services_.at(whole(first.topic))(operation);
  return mine.meets(first);
}

}  // namespace lockstep
