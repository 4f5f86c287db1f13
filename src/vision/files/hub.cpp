#include "vision/files/hub.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <mutex>
#include <thread>

#include "base/console.h"
#include "base/net/http.h"
#include "base/secrets.h"
#include "base/text.h"
#include "vision/files/download.h"

namespace lockstep::vision {
namespace {

constexpr std::int64_t kMostBytes = std::int64_t{4} << 30U;
constexpr int kMostRedirects = 10;
constexpr std::chrono::minutes kLongestLockWait{10};
constexpr const char* kOfflineRemedy =
    "run `lockstep train --prepare-only` with the same flags where there is a network, as on a "
    "login node that shares HF_HOME; or give a weights file";

bool is_name(std::string_view text) {
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !text.empty() && text.size() <= 96 && text.front() != '.' &&
         std::ranges::all_of(text, allowed);
}

bool is_hex(std::string_view text, std::size_t size) {
  return text.size() == size && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string with_slashes_as(const std::string& text, std::string_view replacement) {
  return join(split(text, '/'), replacement);
}

std::string first_word(const Path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word.starts_with("\xef\xbb\xbf") ? word.substr(3) : word;
}

bool is_present(const Path& file) { return ::access(file.c_str(), F_OK) == 0; }

/// What the hub says of a file before it is fetched.
struct Remote {
  std::string commit;
  std::string blob;  ///< Empty if the model has no such file.
  Download download;
};

[[noreturn]] void refuse(const HubModel& model, const std::string& address, long status,
                         const std::string& code) {
  const std::string url = redact("", address);
  if (code == "RevisionNotFound") {
    throw UsageError(fmt::format("{} has no revision '{}'", model.repository, model.revision),
                     "name a branch, tag or commit after the @, or leave it out");
  }
  if (code == "GatedRepo") {
    throw UsageError(model.repository + " is a gated model",
                     "accept its terms on the hub, and set HF_TOKEN");
  }
  if (status == 401 || status == 403 || status == 404) {
    throw UsageError(
        fmt::format("there is no file {}, and the hub gives no such model (HTTP {} for "
                    "{})",
                    model.repository, status, url),
        "check the name, as in timm/resnet18.a1_in1k; a private model needs HF_TOKEN");
  }
  throw Error(fmt::format("{} answered with HTTP {}, and not as the hub does", url, status),
              std::string("check HF_ENDPOINT and any proxy, and try again; or ") + kOfflineRemedy);
}

bool is_the_hub_itself(const std::string& url) {
  return http::is_same_origin("https://huggingface.co", url) ||
         http::is_same_origin("https://hf.co", url);
}

/// Follows redirects, as of a renamed model or from a mirror, up to the answer that describes the
/// file. `download` is left with the address that gave it.
Headers describe(Download& download) {
  for (int redirects = 0;; ++redirects) {
    Headers headers = fetch_headers(download);
    if (headers.redirect.empty() || redirects == kMostRedirects) return headers;
    const bool stays = http::is_same_origin(download.url, headers.redirect);
    const bool leads_to_storage = headers.fields.contains("x-repo-commit") &&
                                  (!stays || headers.fields.contains("x-linked-etag"));
    if (leads_to_storage) return headers;
    if (!stays && !(is_the_hub_itself(download.url) && is_the_hub_itself(headers.redirect))) {
      download.bearer_token.clear();
    }
    download.url = headers.redirect;
  }
}

/// The hub answers 401 to an expired token even for a public model, which needs none.
Headers describe_without_token(Download& download, const HubModel& model) {
  download.bearer_token.clear();
  Headers headers = describe(download);
  constexpr const char* kRemedy = "set HF_TOKEN to a valid token, or run `hf auth login`";
  if (headers.status == 401 || headers.status == 403) {
    throw UsageError(fmt::format("the hub refuses your token, which may have expired, and does not "
                                 "give {} without one",
                                 model.repository),
                     fmt::format("check the name, and {}", kRemedy));
  }
  static std::once_flag warned;
  std::call_once(warned, [&] {
    console::warn(
        fmt::format("the hub refuses your token; going on without it\n  fix: {}", kRemedy));
  });
  return headers;
}

Remote ask(const Hub& hub, const HubModel& model, const std::string& file) {
  Download download{.url = fmt::format("{}/{}/resolve/{}/{}", hub.endpoint, model.repository,
                                       with_slashes_as(model.revision, "%2F"), file),
                    .timeout = hub.header_timeout,
                    .remedy = kOfflineRemedy,
                    .bearer_token = hub.token};
  Headers headers = describe(download);
  if (headers.status == 401 && !download.bearer_token.empty()) {
    headers = describe_without_token(download, model);
  }
  auto& fields = headers.fields;

  Remote remote{.commit = fields["x-repo-commit"], .download = download};
  if (fields["x-error-code"] == "EntryNotFound") return remote;
  remote.blob = fields[fields.contains("x-linked-etag") ? "x-linked-etag" : "etag"];
  if (remote.blob.starts_with("W/")) remote.blob.erase(0, 2);
  std::erase(remote.blob, '"');
  // Both become names in the cache.
  if (headers.status >= 400 || !is_hex(remote.commit, 40) || !is_name(remote.blob)) {
    refuse(model, download.url, headers.status, fields["x-error-code"]);
  }
  if (is_hex(remote.blob, 64)) remote.download.sha256 = remote.blob;
  remote.download.max_bytes = kMostBytes;
  remote.download.timeout = hub.download_timeout;
  return remote;
}

/// The lock that the Python client takes too. It only saves work, so a file system without locks,
/// or a holder that never finishes, is no failure.
UniqueFd take_lock(const Path& file) {
  make_directories(file.parent_path());
  UniqueFd lock(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  const auto deadline = std::chrono::steady_clock::now() + kLongestLockWait;
  for (bool told = false; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
                          std::chrono::steady_clock::now() < deadline;
       told = true) {
    if (!told)
      console::info("waiting for another process's download, which holds " + file.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return lock;
}

/// One model's folder in the cache.
class ModelCache {
 public:
  ModelCache(const Path& cache, const HubModel& model)
      : root_(cache / ("models--" + with_slashes_as(model.repository, "--"))),
        revision_(model.revision) {}

  /// Empty if the revision was never fetched.
  [[nodiscard]] std::string commit() const {
    const std::string commit = is_hex(revision_, 40) ? revision_ : first_word(reference());
    return is_hex(commit, 40) ? commit : "";
  }
  [[nodiscard]] Path entry(const std::string& commit, const std::string& file) const {
    return root_ / "snapshots" / commit / file;
  }
  [[nodiscard]] Path absence(const std::string& commit, const std::string& file) const {
    return root_ / ".no_exist" / commit / file;
  }

  void store(const Remote& remote, const std::string& file) const {
    const UniqueFd lock =
        take_lock(root_.parent_path() / ".locks" / root_.filename() / (remote.blob + ".lock"));
    if (remote.blob.empty()) {
      write(absence(remote.commit, file), "");
    } else {
      store_blob(remote, entry(remote.commit, file));
    }
    if (commit().empty()) write(reference(), remote.commit);
  }

 private:
  [[nodiscard]] Path reference() const { return root_ / "refs" / revision_; }

  static void write(const Path& file, std::string_view bytes) {
    make_directories(file.parent_path());
    replace_file(file, bytes);
  }

  void store_blob(const Remote& remote, const Path& link) const {
    if (is_present(link)) return;
    const Path blob = root_ / "blobs" / remote.blob;
    if (!is_present(blob)) {
      console::info("downloading " + redact("", remote.download.url));
      download_file(remote.download, blob);
    }
    make_directories(link.parent_path());
    ::unlink(link.c_str());  // It dangles if its blob was deleted.
    if (::symlink(("../../blobs/" + remote.blob).c_str(), link.c_str()) == 0) return;
    // Some mounts have no symbolic links.
    if (errno != EEXIST && std::rename(blob.c_str(), link.c_str()) != 0) {
      throw_file_error("create", link);
    }
  }

  Path root_;
  std::string revision_;
};

}  // namespace

std::optional<HubModel> parse_hub_model(std::string_view text) {
  if (text.starts_with("hf-hub:") || text.starts_with("hf_hub:")) text.remove_prefix(7);
  const auto at = text.find('@');
  HubModel model{.repository = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) model.revision = text.substr(at + 1);
  const auto names = split(model.repository, '/');
  const bool sound = names.size() == 2 && std::ranges::all_of(names, is_name) &&
                     !model.revision.empty() &&
                     std::ranges::all_of(split(model.revision, '/'), is_name);
  return sound ? std::optional(model) : std::nullopt;
}

Hub hub_from(const Environment& env) {
  const auto path = [&](const char* name, const Path& base, const char* below) {
    const std::string value = variable(env, name);
    if (value.starts_with("~/")) return Path(variable(env, "HOME")) / value.substr(2);
    if (!value.empty()) return Path(value);
    return base.empty() ? Path() : base / below;
  };
  const auto timeout = [&](const char* name) {
    const double seconds = parse_double(variable(env, name)).value_or(10);
    return std::chrono::seconds(seconds >= 1 ? static_cast<long>(std::min(seconds, 3600.0)) : 1);
  };
  const Path home =
      path("HF_HOME", path("XDG_CACHE_HOME", variable(env, "HOME"), ".cache"), "huggingface");
  const auto is_on = [&](const char* name) {
    const std::string value = to_lower(trim(variable(env, name)));
    return value == "1" || value == "on" || value == "yes" || value == "true";
  };
  Hub hub{.endpoint = variable(env, "HF_ENDPOINT"),
          .cache = path("HF_HUB_CACHE", home, "hub"),
          .token = std::string(trim(variable(env, "HF_TOKEN"))),
          .offline = is_on("HF_HUB_OFFLINE"),
          .header_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT")};
  while (hub.endpoint.ends_with('/')) hub.endpoint.pop_back();
  if (hub.endpoint.empty()) hub.endpoint = "https://huggingface.co";
  if (hub.token.empty()) hub.token = trim(variable(env, "HUGGING_FACE_HUB_TOKEN"));
  if (hub.token.empty()) hub.token = first_word(path("HF_TOKEN_PATH", home, "token"));
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) hub.token.clear();
  return hub;
}

std::optional<Path> fetch_from_hub(const Hub& hub, const HubModel& model, const std::string& file) {
  if (hub.cache.empty()) {
    throw UsageError("there is nowhere to keep " + model.repository + ", since HOME is not set",
                     "set HF_HOME");
  }
  const ModelCache cache(hub.cache, model);
  HubModel pinned = model;  // So that all of a model's files are of one commit.
  if (const std::string commit = cache.commit(); !commit.empty()) {
    if (is_present(cache.entry(commit, file))) return cache.entry(commit, file);
    if (is_present(cache.absence(commit, file))) return std::nullopt;
    pinned.revision = commit;
  }
  if (hub.offline) {
    throw Error(fmt::format("{} of {} is not in {}, and HF_HUB_OFFLINE is set", file,
                            model.repository, hub.cache.string()),
                kOfflineRemedy);
  }
  const Remote remote = ask(hub, pinned, file);
  if (is_hex(remote.commit, 40)) cache.store(remote, file);
  return remote.blob.empty() ? std::nullopt : std::optional(cache.entry(remote.commit, file));
}

}  // namespace lockstep::vision
