#pragma once
#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "base/os/unique_fd.h"

namespace lockstep::testing {

/// An HTTP server on loopback that gives each path a fixed response, and others a 404.
/// An empty response is silence, kept up until the client leaves.
class FileServer {
 public:
  explicit FileServer(std::map<std::string, std::string> responses)
      : responses_(std::move(responses)) {
    ::setenv("no_proxy", "*", 1);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_.get(), generic, size) != 0 || ::listen(listener_.get(), 16) != 0 ||
        ::getsockname(listener_.get(), generic, &size) != 0) {
      throw std::runtime_error("cannot listen on loopback");
    }
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      while (const UniqueFd client{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        answer(client.get());
      }
    });
  }
  ~FileServer() { ::shutdown(listener_.get(), SHUT_RDWR); }

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] int requests() const { return requests_; }

  static std::string ok(const std::string& body) {
    return "HTTP/1.0 200 OK\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body;
  }

 private:
  void answer(int client) {
    std::array<char, 4096> request{};
    if (::read(client, request.data(), request.size() - 1) <= 0) return;
    ++requests_;
    const std::string_view after_method = std::string_view(request.data()).substr(4);
    const auto found = responses_.find(std::string(after_method.substr(0, after_method.find(' '))));
    const std::string_view response = found == responses_.end() ? "HTTP/1.0 404 Not Found\r\n\r\n"
                                                                : std::string_view(found->second);
    if (response.empty()) {
      ::recv(client, request.data(), 1, 0);
    } else {
      ::send(client, response.data(), response.size(), MSG_NOSIGNAL);
    }
  }

  std::map<std::string, std::string> responses_;
  UniqueFd listener_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string url_;
  std::atomic<int> requests_ = 0;
  std::jthread thread_;
};

}  // namespace lockstep::testing
