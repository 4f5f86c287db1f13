#pragma once
#include <string>
#include <vector>

#include "vision/listing/listing.h"

namespace lockstep::vision {

/// What a look at the file system found. It does not depend on the order of directory entries.
struct FolderScan {
  Listing listing;
  std::vector<std::string> warnings;
  std::vector<std::string> places;  ///< Each folder read and path given, relative to the root.
};

/// Class folders in torchvision's order, as are the images beneath each. Folders that merely wrap
/// them, as unpacking an archive leaves, are descended. Labels are places in `classes`; if that is
/// empty, each folder with images is a class. Throws UsageError.
[[nodiscard]] FolderScan scan_class_folders(const Path& root,
                                            const std::vector<std::string>& classes);

/// Files as given, whatever their names, and the images beneath folders. Throws UsageError.
[[nodiscard]] FolderScan scan_paths(const std::vector<Path>& paths);

/// A digest of the places' inode numbers and times. If two nodes get the same, they share these
/// very folders, and so their files.
[[nodiscard]] std::string stamp_of(const Path& root, const std::vector<std::string>& places);

}  // namespace lockstep::vision
