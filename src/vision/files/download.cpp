#include "vision/files/download.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <cstdio>
#include <vector>

#include "base/hash.h"
#include "base/net/http.h"
#include "vision/files/data_file.h"

namespace lockstep {
namespace {

[[noreturn]] void fail(const Download& download, std::string_view reason) {
  throw Error(fmt::format("cannot download {}: {}", download.url, reason), download.remedy);
}

http::Reply request(const Download& download, const std::string& method) {
  try {
    return http::send({.method = method,
                       .url = download.url,
                       .credentials = {.bearer_token = download.bearer_token},
                       .follow_redirects = method == "GET",
                       .max_bytes = download.max_bytes,
                       .patience = download.patience});
  } catch (const http::NoReply& error) {
    fail(download, error.what());
  }
}

std::string fetch(const Download& download) {
  http::Reply reply = request(download, "GET");
  if (reply.status >= 400) fail(download, fmt::format("the server answered {}", reply.status));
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
  return {reply.status, std::move(reply.headers)};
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

}  // namespace lockstep
