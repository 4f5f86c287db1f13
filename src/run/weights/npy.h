#pragma once
#include "run/weights/host_tensor.h"

namespace lockstep {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyArray {
  HostTensor tensor;
  bool is_transposed = false;  ///< It was in Fortran's order, so its dimensions are reversed.
};

/// What numpy.save wrote. Throws UsageError, naming `origin`.
[[nodiscard]] NpyArray decode_npy(std::shared_ptr<const std::string> bytes,
                                  const std::string& origin);

}  // namespace lockstep
