#include "vision/files/download.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

#include "base/console.h"
#include "base/hash.h"
#include "base/net/http.h"
#include "base/secrets.h"
#include "base/text.h"
#include "vision/files/data_file.h"

namespace lockstep::vision {
namespace {

constexpr int kRetries = 5;
constexpr int kMostDoublings = 3;
constexpr std::chrono::seconds kLongestPauseAsked{600};

[[noreturn]] void fail(const Download& download, std::string_view reason) {
  throw Error(fmt::format("cannot download {}: {}", redact("", download.url), reason),
              download.remedy);
}

bool is_busy(long status) {
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

/// From the hub's `RateLimit: "api";r=0;t=55`, or else from Retry-After.
std::chrono::seconds pause_asked(http::Reply& reply) {
  std::string seconds = reply.headers["retry-after"];
  const std::vector<std::string> limit = split(reply.headers["ratelimit"], ';');
  if (limit.size() >= 3 && trim(limit[1]) == "r=0" && trim(limit[2]).starts_with("t=")) {
    seconds = trim(limit[2]).substr(2);
  }
  return std::chrono::seconds(std::max<std::int64_t>(parse_int(seconds).value_or(0), 0));
}

/// A server that cannot be reached is not tried again, so that a node with no network says so soon.
http::Reply request(const Download& download, const std::string& method) {
  for (int retries = 0;; ++retries) {
    std::chrono::milliseconds pause =
        download.first_pause * (1 << std::min(retries, kMostDoublings));
    std::string trouble;
    try {
      http::Reply reply = http::send({.method = method,
                                      .url = download.url,
                                      .credentials = {.bearer_token = download.bearer_token},
                                      .follow_redirects = method == "GET",
                                      .max_bytes = download.max_bytes,
                                      .patience = download.timeout});
      if (!is_busy(reply.status)) return reply;
      trouble = fmt::format("the server answered {}", reply.status);
      const std::chrono::seconds asked = pause_asked(reply);
      if (asked > kLongestPauseAsked) {
        fail(download, fmt::format("{}, and asks for a pause of {} s", trouble, asked.count()));
      }
      pause = std::max<std::chrono::milliseconds>(pause, asked);
    } catch (const http::NoReply& error) {
      if (!error.was_cut_off) fail(download, error.what());
      trouble = error.what();
    }
    if (retries == kRetries) fail(download, fmt::format("{} ({} tries)", trouble, retries + 1));
    console::info(fmt::format("{}: {}; trying again in {:g} s", redact("", download.url), trouble,
                              std::chrono::duration<double>(pause).count()));
    std::this_thread::sleep_for(pause);
  }
}

std::string fetch(const Download& download) {
  http::Reply reply = request(download, "GET");
  if (reply.status >= 300) fail(download, fmt::format("the server answered {}", reply.status));
  return std::move(reply.body);
}

void check_content(const Download& download, const Path& path) {
  Sha256 hash;
  try {
    DataFile file(path);
    std::vector<std::uint8_t> chunk(std::size_t{1} << 20U);
    while (const std::size_t size = file.read(chunk)) {
      hash.update({reinterpret_cast<const char*>(chunk.data()), size});
    }
  } catch (const UsageError&) {
    fail(download, "its compressed data is damaged");
  }
  if (const std::string found = hash.hex(); found != download.sha256) {
    fail(download, fmt::format("its content has the SHA-256 {}, not {}", found, download.sha256));
  }
}

}  // namespace

Headers fetch_headers(const Download& download) {
  http::Reply reply = request(download, "HEAD");
  return {reply.status, std::move(reply.headers), std::move(reply.redirect)};
}

void download_file(const Download& download, const Path& destination) {
  make_directories(destination.parent_path());
  const std::string bytes = fetch(download);
  // A name of its own for each downloader needs no lock, which a dead process could leave behind.
  const Path staging = Path(destination) += "." + random_hex(8) + ".partial";
  try {
    write_all(open_file(staging, O_WRONLY | O_CREAT | O_EXCL).get(), bytes, destination);
    if (!download.sha256.empty()) check_content(download, staging);
    sync_path(staging);
    if (std::rename(staging.c_str(), destination.c_str()) != 0) {
      throw_file_error("create", destination);
    }
  } catch (const Error&) {
    ::unlink(staging.c_str());
    throw;
  }
}

}  // namespace lockstep::vision
