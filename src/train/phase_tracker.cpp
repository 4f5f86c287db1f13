#include "train/phase_tracker.h"

#include <exception>

#include "cluster/link/job_link.h"
#include "run/directory/run_directory.h"

namespace lockstep {

void PhaseTracker::enter(const char* phase, bool timed) {
  phase_ = phase;
  time_as(phase);
  waits_.adapt();
  link_.set_place(position_.step + (step_under_way_ ? 1 : 0), phase, timed);
}

void PhaseTracker::time_as(const char* phase) {
  run_.time_as(phase);
  if (listener_) listener_(phase);
}

void PhaseTracker::leave() {
  enter(std::uncaught_exceptions() > 0 ? phase_ : "the program's own code", false);
  step_under_way_ = false;
  waits_.restore();
}

}  // namespace lockstep
