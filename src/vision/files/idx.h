#pragma once
#include <cstdint>

#include "base/os/files.h"
#include "vision/files/image_set.h"

/// IDX, the format of MNIST and Fashion-MNIST, gzipped or not.
/// A file that is not sound is a UsageError that names it.
namespace lockstep::vision {

/// Grey images and their labels, each of which must be below `classes`.
[[nodiscard]] ImageSet read_idx(const Path& images_file, const Path& labels_file, int classes);

/// Throws unless the two files hold images of one size. Reads only their headers.
void check_same_idx_image_size(const Path& images_file, const Path& other_file);

}  // namespace lockstep::vision
