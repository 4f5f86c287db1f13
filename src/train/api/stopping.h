#pragma once
#include <lockstep/options.h>

#include <cstdint>

/// How an interrupted call ends: collectively, by throwing Stopped. The job is requeued only if
/// this start `took_a_step`.
namespace lockstep {

class Runtime;
struct FitOutcome;

[[noreturn]] void stop_fit(Runtime& runtime, const TrainerOptions& options,
                           const FitOutcome& outcome, std::int64_t step, bool took_a_step);
[[noreturn]] void stop_evaluation(Runtime& runtime, bool took_a_step);

}  // namespace lockstep
