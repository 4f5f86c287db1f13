#pragma once
#include <optional>
#include <string>
#include <vector>

#include "cluster/supervisor/outcome.h"

/// Who trains next in an elastic job. All pure functions.
namespace lockstep {

/// One supervisor, as it describes itself.
struct Applicant {
  std::string id{};
  std::string job{};  ///< Only those with the same belong together.
  std::string host{};
  std::string node{};  ///< The same for those that share a node.
  int order = 0;       ///< Its place in the launch, where there is one.
  int ranks = 1;
  std::vector<std::string> addresses{};
  int port = 0;            ///< Where it can be reached, which is all that it does there.
  int free_port = 0;       ///< For its ranks, should it have rank 0.
  bool may_found = false;  ///< As in ElasticPlan.
  bool has_seen_job = false;
  bool is_new = true;      ///< It has not had ranks yet.
  std::int64_t wants = 0;  ///< The generation that it is ready for, or is in.
  std::string follows{};   ///< The first of those that are ready that it can reach.
  std::string via{};       ///< At this address.
  std::string among{};     ///< Who was ready when it tried.
  int ending = 0;          ///< The Ending of its last ranks, if they failed.
  std::string cause{};
};

/// One start of the ranks, or the end of the job.
struct Generation {
  std::int64_t number = 0;
  std::vector<Applicant> members{};  ///< In rank order. None: the job has ended.
  std::string address{};             ///< Of the first.
  std::string token{};
  std::string run_id{};
  int restarts = 0;
  std::string cause{};  ///< Of the failure before it, if there was one.
  int repeats = 0;      ///< How often in a row one has come with no advance, and no node lost.
  int exit_status = 0;  ///< At the end.

  [[nodiscard]] const Applicant* find(const std::string& id) const;
};

[[nodiscard]] int count_nodes(const std::vector<Applicant>& applicants);

/// The most of `ready` that follow one of them, with that one first and at most `most` in all. So
/// all sides of a partition agree on which goes on. Empty until all have tried among the same.
[[nodiscard]] std::vector<Applicant> largest_group(const std::vector<Applicant>& ready, int most);
[[nodiscard]] std::string signature_of(const std::vector<Applicant>& ready);

/// What `group` makes of `last`, in which ranks may have saved a new step. It is the job's end if
/// more than `most_repeats` failures in a row have had no such advance between them.
[[nodiscard]] Generation succeed(const Generation& last, bool has_advanced,
                                 std::vector<Applicant> group, int most_repeats);

}  // namespace lockstep
