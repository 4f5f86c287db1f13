#include "train/step/updates.h"

#include <lockstep/error.h>

namespace lockstep {

void refuse_manual_call(const std::string& call) {
  throw UsageError(call + " was called, but no fit with manual optimization is under way",
                   "override configure_manual_optimizers, and call it in training_step");
}

void Updates::manual_backward(int /*optimizer*/, const at::Tensor& /*loss*/, double /*weight*/,
                              bool /*retain_graph*/) {
  refuse_manual_call("manual_backward");
}

void Updates::manual_step(int /*optimizer*/) { refuse_manual_call("manual_step"); }
double Updates::share_of_loss(double /*weight*/) { refuse_manual_call("manual_backward"); }
void Updates::average_gradients() { refuse_manual_call("manual_backward"); }

}  // namespace lockstep
