#pragma once
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>

#include "base/os/files.h"

namespace lockstep::http {

/// None of these follows a redirect to another host.
struct Credentials {
  std::string user{};  ///< With `password`, for basic authentication, which wins over a token.
  std::string password{};
  std::string bearer_token{};
};

struct Tls {
  bool verify = true;
  std::string authorities{};         ///< A PEM file. Empty: the site's, else the system's.
  std::string client_certificate{};  ///< A PEM file with the key.
};

struct Request {
  std::string method = "GET";  ///< Or "HEAD", "POST" with `json`, or "PUT" with `file`.
  std::string url{};
  std::string json{};
  Path file{};
  Credentials credentials{};
  Tls tls{};
  bool follow_redirects = false;
  std::size_t max_bytes = std::size_t{64} << 20U;  ///< Of the reply.
  /// For any silence. Connecting never takes more than a few seconds.
  std::chrono::seconds patience{8};
  std::function<bool()> cancelled{};  ///< Asked at least once a second.
};

struct Reply {
  long status = 0;
  std::map<std::string, std::string> headers{};  ///< By name in lower case.
  std::string body{};
};

/// There was no whole reply. The text says why, and holds no credentials.
struct NoReply : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The reply, whatever its status. Throws NoReply, and Error if `file` cannot be opened.
[[nodiscard]] Reply send(const Request& request);

/// Percent-encoding, of all but letters, digits and "-._~".
[[nodiscard]] std::string escape(const std::string& text);
[[nodiscard]] std::string unescape(const std::string& text);

}  // namespace lockstep::http
