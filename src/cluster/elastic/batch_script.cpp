#include "cluster/elastic/batch_script.h"

#include <lockstep/error.h>

#include "base/console.h"
#include "base/os/files.h"
#include "cluster/supervisor/slurm_control.h"

namespace lockstep {

BatchScript::BatchScript(const Environment& env)
    : status_file_(variable(env, "LOCKSTEP_STATUS_FILE")),
      host_(variable(env, "LOCKSTEP_SCRIPT_HOST")),
      job_(variable(env, "SLURM_JOB_ID")) {}

void BatchScript::end(int status, bool is_lost) const {
  if (status_file_.empty()) return;
  try {
    replace_file(status_file_, std::to_string(status));
  } catch (const Error& error) {
    console::warn(error.what());
  }
  if (is_lost) cancel_slurm_job(job_);
}

bool BatchScript::requeue() const {
  if (status_file_.empty()) return false;
  try {
    requeue_slurm_job(job_);
    return true;
  } catch (const Error& error) {
    console::warn(error.what());
    return false;
  }
}

}  // namespace lockstep
