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

Generation succeed(const Generation& last, bool has_advanced, std::vector<Applicant> group,
                   int most_repeats) {
  Generation next{.members = std::move(group), .token = random_hex(32), .run_id = random_hex(8)};
  next.address = address_of_leader(next.members);
  const Applicant worst = std::ranges::max(next.members, {}, &Applicant::ending);
  for (Applicant& one : next.members) one.cause.clear();
  const bool is_first = std::ranges::none_of(next.members, &Applicant::has_seen_job);
  // The run's default directory is named after it, so a job that did not finish resumes.
  const bool had_finished = last.members.empty() && last.exit_status == 0;
  if (!had_finished && !last.run_id.empty()) next.run_id = last.run_id;
  if (is_first) return next;

  next.restarts = last.restarts + 1;
  if (worst.ending == 0) return next;
  std::set<std::string> lost;
  for (const Applicant& one : last.members) {
    if (next.find(one.id) == nullptr) lost.insert(one.host);
  }
  next.cause = worst.cause;
  if (next.cause.empty()) {
    next.cause =
        lost.empty() ? "the ranks failed" : "lost " + join({lost.begin(), lost.end()}, ", ");
  }
  if (!lost.empty()) return next;
  next.repeats = has_advanced ? 1 : last.repeats + 1;
  if (next.repeats <= most_repeats) return next;
  next.members.clear();
  next.exit_status = 1;
  next.cause += fmt::format(
      "\n  the ranks have failed {} times in a row with no node lost and no new step saved, so "
      "they are not started again",
      next.repeats);
  return next;
}

}  // namespace lockstep
