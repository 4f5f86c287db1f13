#pragma once
#include <chrono>
#include <cstddef>
#include <map>
#include <string>

#include "base/os/files.h"

namespace lockstep::vision {

struct Download {
  std::string url;
  /// Of the content once gzip is undone, so that a mirror which compressed it anew still serves.
  /// Empty if it is not known.
  std::string sha256;
  std::size_t max_bytes = std::size_t{64} << 20U;
  std::chrono::seconds timeout{8};  ///< For the connection, and for any silence after it.
  std::string remedy;               ///< What a failure tells the user to do.
  std::string bearer_token{};       ///< Never follows a redirect to another host.
  /// Before a busy server or a broken transfer is tried again. It doubles, for five retries.
  std::chrono::milliseconds first_pause{1000};
};

/// Fetches a file. `destination` appears whole and checked or not at all, and
/// any number of processes may fetch it at once. Throws Error.
void download_file(const Download& download, const Path& destination);

struct Headers {
  long status = 0;
  std::map<std::string, std::string> fields;  ///< By name in lower case.
  std::string redirect;                       ///< An absolute address, or empty.
};

/// The answer to a HEAD request, whatever its status once the server is not busy; no redirect is
/// followed. `timeout` is for the answer, and connecting never takes more than a few seconds.
/// Throws Error if there is none.
[[nodiscard]] Headers fetch_headers(const Download& download);

}  // namespace lockstep::vision
