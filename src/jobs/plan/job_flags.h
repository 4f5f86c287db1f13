#pragma once
#include <lockstep/flags.h>
#include <lockstep/job.h>

#include <string>
#include <vector>

namespace lockstep::jobs {

/// Declares the flags that `submit` and `sweep` share, bound to `job`: one for every field but
/// `job_dir`. They include --command, for config files, which the words after "--" should replace.
/// A flag of your own that may be repeated is declared with options/list_flag.h.
void add_job_flags(Flags& flags, Job& job);

}  // namespace lockstep::jobs
