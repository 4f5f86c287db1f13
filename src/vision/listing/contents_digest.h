#pragma once
#include <string>

#include "vision/listing/listing.h"

namespace lockstep::vision {

/// A short digest of the listing, the files' sizes and a fixed sample of their bytes: never of
/// times or of the root. Stored runs depend on its value. Throws Error if the file system fails.
[[nodiscard]] std::string contents_digest(const Listing& listing);

}  // namespace lockstep::vision
