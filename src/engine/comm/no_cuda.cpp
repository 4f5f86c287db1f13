#include <stdexcept>

#include "engine/comm/cuda.h"

namespace lockstep {
namespace {

constexpr const char* kNoCuda = "this lockstep was built without CUDA";

}  // namespace

VisibleGpus find_gpus() { return {.obstacle = kNoCuda}; }

void use_gpu(int /*index*/) { throw std::logic_error(kNoCuda); }

std::unique_ptr<Engine> make_nccl_engine(JobLink& /*link*/, int /*index*/) {
  throw std::logic_error(kNoCuda);
}

}  // namespace lockstep
