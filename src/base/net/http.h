#pragma once
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/os/files.h"

namespace lockstep::http {

/// None of these follows a redirect to another origin.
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
  std::string method = "GET";  ///< Or "HEAD", "POST" or "PUT".
  std::string url{};
  std::vector<std::string> headers{};  ///< As "Name: value". They follow redirects, so no secrets.
  std::string body{};
  Path file{};  ///< What a PUT sends in place of `body`.
  Credentials credentials{};
  Tls tls{};
  bool follow_redirects = true;                    ///< With the same method and body.
  std::size_t max_bytes = std::size_t{64} << 20U;  ///< Of the reply.
  /// For any silence. Connecting never takes more than a few seconds.
  std::chrono::seconds patience{8};
  std::function<bool()> cancelled{};  ///< Asked at least once a second.
};

struct Reply {
  long status = 0;
  std::map<std::string, std::string> headers{};  ///< By name in lower case.
  std::string body{};
  std::string redirect{};  ///< The absolute http or https address that it redirects to, if any.
};

/// There was no whole reply. The text says why, and holds no credentials.
struct NoReply : std::runtime_error {
  explicit NoReply(const std::string& reason, bool cut = false)
      : std::runtime_error(reason), was_cut_off(cut) {}
  bool was_cut_off;  ///< The server was reached, and the connection broke or the reply stalled.
};

/// The reply, whatever its status. Throws NoReply, and Error if `file` cannot be opened.
[[nodiscard]] Reply send(const Request& request);

/// Whether credentials for the address `from` may also go to `to`: it has the same scheme, host and
/// port, or only moves from plain http to https on their usual ports.
[[nodiscard]] bool is_same_origin(const std::string& from, const std::string& to);

/// Percent-encoding, of all but letters, digits and "-._~".
[[nodiscard]] std::string escape(const std::string& text);
[[nodiscard]] std::string unescape(const std::string& text);

}  // namespace lockstep::http
