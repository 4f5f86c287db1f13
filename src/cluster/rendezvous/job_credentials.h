#pragma once
#include <string>

#include "base/net/credentials.h"
#include "base/os/environment.h"
#include "base/os/files.h"

namespace lockstep {

inline constexpr const char* kJobTokenVariable = "LOCKSTEP_JOB_TOKEN";

/// A value for that variable.
[[nodiscard]] std::string make_job_token();

/// A batch scheduler runs this process on hosts that other users can reach.
[[nodiscard]] bool in_batch_job(const Environment& env);

/// How the processes of `job` are to know each other: by LOCKSTEP_JOB_TOKEN alone if it is set,
/// else by whatever needs no set-up. `directory` is one that they may share besides the home, or
/// empty. Makes ~/.lockstep if that is needed and possible.
[[nodiscard]] Credentials job_credentials(std::string job, const Environment& env,
                                          const Path& directory);

}  // namespace lockstep
