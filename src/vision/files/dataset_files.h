#pragma once
#include <string>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "vision/files/image_set.h"

/// The files of the datasets named "fashion-mnist", "mnist" and "cifar10".
namespace lockstep::vision {

/// Where a dataset may be when the user names no directory.
struct DatasetSources {
  Path system = "/usr/share/datasets";  ///< Debian's; a folder for each dataset.
  Path cache;                           ///< The user's, likewise. Empty if there is none.
  std::string fashion_mnist_url;
};

/// The cache is lockstep/datasets in XDG_CACHE_HOME, else in ~/.cache. LOCKSTEP_FASHION_MNIST_URL
/// replaces the address of Fashion-MNIST's makers.
[[nodiscard]] DatasetSources dataset_sources(const Environment& env);

/// The directory that holds all of the dataset's files.
///
/// With a `data_dir`, that is the directory itself or one of the usual folders in it, and nowhere
/// else is tried. With an empty one it is the system's copy, else the cache's, which for
/// Fashion-MNIST is downloaded if need be. Several processes may call this at once.
/// Throws UsageError, showing the expected files, or Error if a download fails.
[[nodiscard]] Path locate_dataset(
    const std::string& name, const Path& data_dir,
    const DatasetSources& sources = dataset_sources(current_environment()));

/// One split, from a directory that locate_dataset returned. Any number of samples above zero will
/// do. Throws UsageError, naming the file, if one is not sound.
[[nodiscard]] ImageSet read_dataset(const std::string& name, const Path& directory, Split split);

}  // namespace lockstep::vision
