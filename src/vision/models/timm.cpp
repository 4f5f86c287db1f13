#include "vision/models/timm.h"

#include <lockstep/error.h>

#include "vision/models/python.h"

namespace lockstep::vision {
namespace {

const Timm* provided_timm = nullptr;

}  // namespace

void provide_timm(const Timm& timm) { provided_timm = &timm; }

const Timm& timm() {
  if (provided_timm != nullptr) return *provided_timm;
  throw UsageError("the model is one of timm's, which this process could not tell at its start",
                   "give train its --model-arch, and put a --model where all nodes see it");
}

void move_into_python(const std::string& command, std::vector<std::string> arguments) {
  if (provided_timm != nullptr) return;
  arguments.insert(arguments.begin(), command);
  become_python("lockstep.image_job", arguments, "a model of timm's");
}

}  // namespace lockstep::vision
