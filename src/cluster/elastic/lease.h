#pragma once
#include "base/os/files.h"

/// What the ranks of an elastic job know of it.
namespace lockstep {

/// Names the file whose existence means that another generation of ranks has taken the job over.
inline constexpr const char* kLeaseVariable = "LOCKSTEP_LEASE";
/// The same in all generations of a job.
inline constexpr const char* kElasticJobVariable = "LOCKSTEP_ELASTIC_JOB";

/// Throws Error once it exists.
void check_lease(const Path& successor);

/// These ranks have saved a new step, so a failure of theirs does not repeat an earlier one.
void tell_of_advance(const Path& successor);

/// Whether these ranks were stopped only so that nodes can join or leave.
[[nodiscard]] bool is_regrouping(const Path& successor);

}  // namespace lockstep
