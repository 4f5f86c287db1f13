#include "engine/torch_compat/gloo.h"

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>  // Parses only with gloo_shim/.

namespace lockstep::torch_compat {

c10::intrusive_ptr<c10d::Backend> make_gloo_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    int rank, int size, const std::string& address,
                                                    std::chrono::milliseconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  auto options = Gloo::Options::create(timeout);
  options->devices.push_back(Gloo::createDeviceForHostname(address));
  return c10::make_intrusive<Gloo>(store, rank, size, options);
}

}  // namespace lockstep::torch_compat
