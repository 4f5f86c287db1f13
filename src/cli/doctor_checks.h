#pragma once
#include <lockstep/options.h>

namespace lockstep::cli {

/// `lockstep doctor`: joins a job as a Trainer would, and prints on rank 0 what each rank has,
/// where they differ, who sees `options.run_dir`, and how fast they add. Throws Error if a sum is
/// wrong.
void run_doctor_checks(const TrainerOptions& options);

}  // namespace lockstep::cli
