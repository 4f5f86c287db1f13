#pragma once
#include <string>

/// Making sure that all ranks begin alike. Every function here is collective.
namespace lockstep {

class Group;
class Model;

/// Throws UsageError, naming the ranks and what each has, unless all have the same.
void check_same_on_all_ranks(Group& group, const std::string& what, const std::string& mine);

void check_same_frozen(Group& group, const Model& model);

/// Gives all ranks rank 0's parameters and buffers.
void share_weights(Group& group, const Model& model);

/// Whether every rank calls this within two seconds. For a rank that an exception has taken out of
/// step: it waits for no collective, and so cannot hang or hide the exception's cause. `occasion`
/// must be alike on all ranks, and new each time.
[[nodiscard]] bool all_ranks_come(Group& group, const std::string& occasion);

}  // namespace lockstep
