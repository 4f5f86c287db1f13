// Links everything that needs CUDA's and NCCL's headers, and says what GPUs it finds.
#include <iostream>

#include "engine/comm/cuda.h"

int main() {
  const lockstep::VisibleGpus visible = lockstep::find_gpus();
  std::cout << "The CUDA and NCCL code links. Visible GPUs: " << visible.names.size() << ' '
            << (visible.obstacle.empty() ? "" : '(' + visible.obstacle + ')') << '\n';
}
