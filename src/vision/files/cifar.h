#pragma once
#include <vector>

#include "base/os/files.h"
#include "vision/files/image_set.h"

namespace lockstep::vision {

/// The records of CIFAR-10's binary edition in `files`, in order. Each file, gzipped or not, holds
/// one record or more. A file that is not sound is a UsageError that names it.
[[nodiscard]] ImageSet read_cifar10(const std::vector<Path>& files);

}  // namespace lockstep::vision
