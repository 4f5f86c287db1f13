#include "vision/files/download.h"

#include <algorithm>
#include <future>

#include "vision/files/dataset_files.h"
#include "vision/files/file_server.h"
#include "vision/files/fixtures.h"

namespace lockstep::testing {
namespace {

Download request_for(const std::string& url) {
  return {.url = url,
          .sha256 = sha256_hex(counting(5000)),
          .max_bytes = 6000,
          .patience = std::chrono::seconds(30),
          .remedy = "REMEDY"};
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

TEST(Download, GivesUpOnASilentServer) {
  const Scratch scratch;
  const FileServer server(std::map<std::string, std::string>{{"/silent", ""}});
  Download download = request_for(server.url() + "/silent");
  download.patience = std::chrono::seconds(1);
  EXPECT_THAT([&] { download_file(download, scratch / "file"); }, fails_with<Error>("too slow"));
}

TEST(Download, FetchesTheRealFashionMnistOnce) {
  const Path debian = DatasetSources{}.system / "fashion-mnist";
  if (!std::filesystem::exists(debian)) {
    ASSERT_EQ(variable(current_environment(), "CI"), "") << debian << " is needed in CI";
    GTEST_SKIP() << "needs Debian's dataset-fashion-mnist";
  }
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
