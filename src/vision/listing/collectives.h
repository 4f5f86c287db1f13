#pragma once
#include <lockstep/value_range.h>

#include <functional>
#include <string>
#include <vector>

#include "vision/listing/folder_scan.h"

/// Listing and checking images as a job. Every rank makes the same call, and all return the same
/// or throw the same.
namespace lockstep::vision {

/// The ranks. The default is one process.
struct Collectives {
  int rank = 0;
  int size = 1;
  /// Every rank's text, in rank order.
  std::function<std::vector<std::string>(const std::string&)> gather = [](const std::string& text) {
    return std::vector{text};
  };
  /// Rank 0's text.
  std::function<std::string(const std::string&)> broadcast = [](const std::string& text) {
    return text;
  };
};

/// Rank 0 scans, prints the warnings, and sends the listing. One rank of each other node looks at
/// the folders alone, and scans for itself only if they are not rank 0's very own. Throws
/// UsageError, naming ranks and counts, if its copy has other files. `root` is this rank's.
[[nodiscard]] Listing list_together(const Collectives& collectives, const Path& root,
                                    const std::function<FolderScan()>& scan);

struct BadFile {
  std::int64_t index = 0;
  std::string reason;
  bool operator==(const BadFile&) const = default;
};

/// The files that cannot be decoded, in order. Each rank reads a share on `threads` threads.
[[nodiscard]] std::vector<BadFile> find_bad_files(const Collectives& collectives,
                                                  const Listing& listing, int threads);

/// The range that suits the listing's deep images, by a fixed sample of the files, which the ranks
/// share as above.
[[nodiscard]] ValueRange measure_range(const Collectives& collectives, const Listing& listing,
                                       int threads);

}  // namespace lockstep::vision
