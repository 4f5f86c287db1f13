#include "cluster/elastic/roster.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/hash.h"
#include "base/net/sockets.h"
#include "base/text.h"

namespace lockstep {
namespace {

/// Empty if it names none.
std::string step_in(const std::string& cause) {
  constexpr std::string_view kWords = "at step ";
  const std::size_t at = cause.rfind(kWords, cause.find('\n'));
  if (at == std::string::npos) return {};
  const std::size_t begin = at + kWords.size();
  return cause.substr(begin, cause.find_first_not_of("0123456789", begin) - begin);
}

std::string address_of_leader(const std::vector<Applicant>& group) {
  const auto is_remote = [](const Applicant& one) {
    return !one.via.empty() && !is_loopback(one.via);
  };
  const auto remote = std::find_if(group.begin() + 1, group.end(), is_remote);
  return remote == group.end() ? kLoopback : remote->via;
}

}  // namespace

const Applicant* Generation::find(const std::string& id) const {
  const auto found = std::ranges::find(members, id, &Applicant::id);
  return found == members.end() ? nullptr : &*found;
}

int count_nodes(const std::vector<Applicant>& applicants) {
  std::set<std::string> nodes;
  for (const Applicant& one : applicants) nodes.insert(one.node);
  return static_cast<int>(nodes.size());
}

std::string signature_of(const std::vector<Applicant>& ready) {
  Sha256 hash;
  for (const Applicant& one : ready) hash.update(one.id);
  return hash.hex().substr(0, 16);
}

std::vector<Applicant> largest_group(const std::vector<Applicant>& ready, int most) {
  const std::string signature = signature_of(ready);
  std::map<std::string, std::vector<Applicant>> followers;
  for (const Applicant& one : ready) {
    if (one.among != signature) return {};
    followers[one.follows].push_back(one);
  }
  std::vector<Applicant> largest;
  for (const Applicant& one : ready) {
    const std::vector<Applicant>& group = followers[one.id];
    if (one.follows == one.id && count_nodes(group) > count_nodes(largest)) largest = group;
  }
  if (std::ssize(largest) > most) largest.resize(most);
  return largest;
}

Generation succeed(const Generation* last, std::vector<Applicant> group, int most_repeats) {
  Generation next{.members = std::move(group), .token = random_hex(32), .run_id = random_hex(8)};
  next.address = address_of_leader(next.members);
  const Applicant worst = std::ranges::max(next.members, {}, &Applicant::ending);
  for (Applicant& one : next.members) one.cause.clear();
  if (last == nullptr) return next;

  next.run_id = last->run_id;
  next.restarts = last->restarts + 1;
  if (worst.ending == 0) return next;
  std::set<std::string> lost;
  for (const Applicant& one : last->members) {
    if (next.find(one.id) == nullptr) lost.insert(one.host);
  }
  next.cause = worst.cause;
  if (next.cause.empty()) {
    next.cause =
        lost.empty() ? "the ranks failed" : "lost " + join({lost.begin(), lost.end()}, ", ");
  }
  if (!lost.empty()) return next;
  next.repeats = step_in(next.cause) == step_in(last->cause) ? last->repeats + 1 : 1;
  if (next.repeats <= most_repeats) return next;
  next.members.clear();
  next.exit_status = 1;
  next.cause += fmt::format(
      "\n  that has now happened {} times in a row with no node lost, so it is not tried again",
      next.repeats);
  return next;
}

}  // namespace lockstep
