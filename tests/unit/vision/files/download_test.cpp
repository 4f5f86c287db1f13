#include "vision/files/download.h"

#include <algorithm>
#include <future>

#include "base/net/http.h"
#include "support/require.h"
#include "vision/files/dataset_files.h"
#include "vision/files/file_server.h"
#include "vision/files/fixtures.h"

namespace lockstep::testing {
namespace {

Download request_for(const std::string& url) {
  return {.url = url,
          .sha256 = sha256_hex(counting(5000)),
          .max_bytes = 6000,
          .timeout = std::chrono::seconds(30),
          .remedy = "REMEDY",
          .first_pause = std::chrono::milliseconds(1)};
}

std::ptrdiff_t entries_in(const Path& directory) {
  return std::ranges::distance(std::filesystem::directory_iterator(directory));
}

TEST(Download, ManyAtOnceLeaveOneWholeFile) {
  const Scratch scratch;
  const std::string body = gzipped(counting(5000));
  const FileServer server(
      {{"/old", "HTTP/1.0 302 Found\r\nLocation: /new\r\n\r\n"}, {"/new", FileServer::ok(body)}});
  std::array<std::future<void>, 6> downloads;
  for (auto& download : downloads) {
    download = std::async(std::launch::async, download_file, request_for(server.url() + "/old"),
                          scratch / "cache/file");
  }
  for (auto& download : downloads) download.get();
  EXPECT_EQ(read_file(scratch / "cache/file", 6000), body);
  EXPECT_EQ(entries_in(scratch / "cache"), 1);
}

TEST(Download, AFailureGivesItsReasonAndLeavesNothing) {
  const Scratch scratch;
  const std::string body = gzipped(counting(5000));
  const FileServer server({{"/other", FileServer::ok(gzipped("other"))},
                           {"/cut", FileServer::ok(body.substr(0, 100))},
                           {"/dropped", FileServer::ok(body).substr(0, 100)},
                           {"/huge", FileServer::ok(counting(6001))}});
  for (const auto& [path, reason] :
       std::map<std::string, std::string>{{"/absent", "404"},
                                          {"/other", "SHA-256 " + sha256_hex("other")},
                                          {"/cut", "compressed data is damaged"},
                                          {"/dropped", "bytes"},
                                          {"/huge", "larger than the limit of 6000 bytes"}}) {
    const Download download = request_for(server.url() + path);
    EXPECT_THAT([&] { download_file(download, scratch / "file"); },
                fails_with<Error>(download.url, reason, "REMEDY"));
    EXPECT_EQ(entries_in(scratch.path()), 0) << path;
  }
}

TEST(Download, TriesABusyServerAgainButNotForEver) {
  const Scratch scratch;
  const std::map<std::string, std::pair<std::string, int>> cases{
      {"HTTP/1.0 503 Busy\r\n\r\n", {"answered 503 (6 tries)", 6}},
      {FileServer::ok(counting(5000)).substr(0, 100), {"(6 tries)", 6}},
      {"HTTP/1.0 429 Slow\r\nRetry-After: 86400\r\n\r\n", {"a pause of 86400 s", 1}},
      {"HTTP/1.0 429 Slow\r\nRateLimit: \"api\";r=0;t=999\r\n\r\n", {"a pause of 999 s", 1}},
      {"HTTP/1.0 403 No\r\n\r\n", {"answered 403", 1}},
      {"HTTP/1.0 302 Found\r\nLocation: /f\r\n\r\n", {"redirects more than 10 times", 11}},
      {"HTTP/1.0 302 Found\r\nLocation: file:///absent\r\n\r\n", {"answered 302", 1}}};
  for (const auto& [response, expected] : cases) {
    const FileServer server(std::map<std::string, std::string>{{"/f", response}});
    const Download download = request_for(server.url() + "/f");
    EXPECT_THAT([&] { download_file(download, scratch / "file"); },
                fails_with<Error>(expected.first));
    EXPECT_EQ(server.requests(), expected.second) << response;
  }
}

TEST(Http, CredentialsStayWithTheirOrigin) {
  for (const char* same : {"http://HUB.test/b", "http://hub.test:80/", "https://hub.test/a"}) {
    EXPECT_TRUE(http::is_same_origin("http://hub.test/a", same)) << same;
  }
  for (const char* other : {"http://hub.test/", "https://hub.test:8443/", "https://a.hub.test/",
                            "https://hub.test@other.test/", "https://hub.test.other.test/", ""}) {
    EXPECT_FALSE(http::is_same_origin("https://hub.test/a", other)) << other;
  }
}

TEST(Download, GivesUpOnASilentServer) {
  const Scratch scratch;
  const FileServer server(std::map<std::string, std::string>{{"/silent", ""}});
  Download download = request_for(server.url() + "/silent");
  download.timeout = std::chrono::seconds(1);
  EXPECT_THAT([&] { download_file(download, scratch / "file"); }, fails_with<Error>("too slow"));
}

TEST(Download, FetchesTheRealFashionMnistOnce) {
  const Path debian = DatasetSources{}.system / "fashion-mnist";
  LOCKSTEP_REQUIRE(std::filesystem::exists(debian), "Debian's dataset-fashion-mnist");
  std::map<std::string, std::string> responses;
  for (const auto& entry : std::filesystem::directory_iterator(debian)) {
    responses["/" + entry.path().filename().string()] = FileServer::ok(read_file(entry, 1U << 26U));
  }
  const FileServer server(std::move(responses));
  const Scratch scratch;
  const DatasetSources sources{
      .system = scratch / "none", .cache = scratch.path(), .fashion_mnist_url = server.url()};

  const Path directory = locate_dataset("fashion-mnist", {}, sources);
  EXPECT_EQ(locate_dataset("fashion-mnist", {}, sources), directory);
  EXPECT_EQ(server.requests(), 4);
  std::filesystem::remove(directory / "t10k-labels-idx1-ubyte.gz");
  EXPECT_EQ(locate_dataset("fashion-mnist", {}, sources), directory);
  EXPECT_EQ(server.requests(), 5);

  const ImageSet train = read_dataset("fashion-mnist", directory, Split::kTrain);
  EXPECT_EQ(train.pixels.size(), 60000U * 28 * 28);
  EXPECT_EQ(std::ranges::count(train.labels, 7), 6000);
  EXPECT_EQ(read_dataset("fashion-mnist", directory, Split::kTest).count, 10000);
}

}  // namespace
}  // namespace lockstep::testing
