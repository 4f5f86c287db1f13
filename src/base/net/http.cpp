#include "base/net/http.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/os/environment.h"
#include "base/text.h"

namespace lockstep::http {
namespace {

constexpr int kMaxRedirects = 10;
constexpr long kMostSecondsToConnect = 8;
constexpr long kSlowestBytesPerSecond = 100;

/// An address as libcurl reads it. All parts of a malformed one are empty.
class Url {
 public:
  /// `reference`, if there is one, is resolved against `text`.
  explicit Url(const std::string& text, const std::string& reference = "") {
    const auto set = [&](const std::string& value) {
      return curl_url_set(handle_.get(), CURLUPART_URL, value.c_str(), 0) == CURLUE_OK;
    };
    is_valid_ = set(text) && (reference.empty() || set(reference));
  }

  [[nodiscard]] std::string part(CURLUPart which) const {
    char* text = nullptr;
    const unsigned flags = which == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0;
    if (!is_valid_ || curl_url_get(handle_.get(), which, &text, flags) != CURLUE_OK) return {};
    return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
  bool is_valid_ = false;
};

struct Transfer {
  const Request& request;
  UniqueFd upload{};
  Reply reply{};
};

std::size_t append_to_body(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  std::string& body = transfer.reply.body;
  if (size > transfer.request.max_bytes - body.size()) return 0;  // Ends with CURLE_WRITE_ERROR.
  body.append(data, size);
  return size;
}

std::size_t add_header(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  const std::string_view line(data, size);
  if (const auto colon = line.find(':'); colon != std::string_view::npos) {
    static_cast<Transfer*>(context)->reply.headers[to_lower(line.substr(0, colon))] =
        trim(line.substr(colon + 1));
  }
  return size;
}

std::size_t read_upload(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  const ssize_t count = ::read(static_cast<Transfer*>(context)->upload.get(), data, size);
  return count < 0 ? CURL_READFUNC_ABORT : static_cast<std::size_t>(count);
}

int ask_if_cancelled(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<Transfer*>(context)->request.cancelled() ? 1 : 0;
}

/// A site's own authorities, else the system's: a packaged libcurl's default is on the build host.
std::string certificate_bundle() {
  const Environment env = current_environment();
  for (const std::string& file :
       {variable(env, "SSL_CERT_FILE"), variable(env, "REQUESTS_CA_BUNDLE"),
        variable(env, "CURL_CA_BUNDLE"), std::string("/etc/ssl/certs/ca-certificates.crt"),
        std::string("/etc/pki/tls/certs/ca-bundle.crt"), std::string("/etc/ssl/ca-bundle.pem")}) {
    if (::access(file.c_str(), R_OK) == 0) return file;
  }
  return {};
}

void set_security(CURL* curl, const Tls& tls, const Credentials& credentials) {
  const std::string bundle = tls.authorities.empty() ? certificate_bundle() : tls.authorities;
  if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  if (!tls.verify) {
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
  }
  if (!tls.client_certificate.empty()) {
    curl_easy_setopt(curl, CURLOPT_SSLCERT, tls.client_certificate.c_str());
  }
  if (!credentials.user.empty()) {
    curl_easy_setopt(curl, CURLOPT_USERNAME, credentials.user.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, credentials.password.c_str());
  } else if (!credentials.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, credentials.bearer_token.c_str());
  }
}

void set_patience(CURL* curl, Transfer& transfer) {
  const long patience = transfer.request.patience.count();
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(patience, kMostSecondsToConnect));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, kSlowestBytesPerSecond);
#if LIBCURL_VERSION_NUM >= 0x075700
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // Or a stuck name look-up is waited for.
#endif
  if (!transfer.request.cancelled) return;
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, ask_if_cancelled);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
}

void set_method(CURL* curl, Transfer& transfer) {
  const Request& request = transfer.request;
  if (request.method == "HEAD") {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  } else if (request.method != "GET" && request.file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, curl_off_t{std::ssize(request.body)});
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.c_str());
  } else if (request.method == "PUT") {
    transfer.upload = open_file(request.file, O_RDONLY);
    const curl_off_t size = ::lseek(transfer.upload.get(), 0, SEEK_END);
    ::lseek(transfer.upload.get(), 0, SEEK_SET);
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, size);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, read_upload);
    curl_easy_setopt(curl, CURLOPT_READDATA, &transfer);
  }
}

bool was_cut_off(CURLcode outcome, const Reply& so_far) {
  constexpr std::array kBroken{CURLE_PARTIAL_FILE, CURLE_GOT_NOTHING, CURLE_SEND_ERROR,
                               CURLE_RECV_ERROR,   CURLE_HTTP2,       CURLE_HTTP2_STREAM};
  return std::ranges::count(kBroken, outcome) > 0 ||
         (outcome == CURLE_OPERATION_TIMEDOUT && !so_far.body.empty());
}

std::string redirect_of(const Request& request, const Reply& reply) {
  // A 303 asks for a GET, which would not deliver a body.
  const bool only_reads = request.method == "GET" || request.method == "HEAD";
  const bool redirects = reply.status == 301 || reply.status == 302 || reply.status == 307 ||
                         reply.status == 308 || (reply.status == 303 && only_reads);
  const auto location = reply.headers.find("location");
  if (!redirects || location == reply.headers.end()) return {};
  const Url target(request.url, join(split(location->second, ' '), "%20"));
  const std::string scheme = target.part(CURLUPART_SCHEME);
  return scheme == "http" || scheme == "https" ? target.part(CURLUPART_URL) : "";
}

Reply send_once(const Request& request) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* const curl = handle.get();
  if (curl == nullptr) throw NoReply("libcurl did not start");
  Transfer transfer{request};
  std::array<char, CURL_ERROR_SIZE> reason{};
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  for (const std::string& header : request.headers) {
    curl_slist_append(headers.get(), header.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_to_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, add_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  set_patience(curl, transfer);
  set_security(curl, request.tls, request.credentials);
  set_method(curl, transfer);

  const CURLcode outcome = curl_easy_perform(curl);
  if (outcome == CURLE_WRITE_ERROR) {
    throw NoReply(fmt::format("it is larger than the limit of {} bytes", request.max_bytes));
  }
  if (outcome == CURLE_ABORTED_BY_CALLBACK) throw NoReply("no answer came in time");
  if (outcome != CURLE_OK) {
    throw NoReply(reason[0] != '\0' ? reason.data() : curl_easy_strerror(outcome),
                  was_cut_off(outcome, transfer.reply));
  }
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.reply.status);
  transfer.reply.redirect = redirect_of(request, transfer.reply);
  return std::move(transfer.reply);
}

}  // namespace

// libcurl's own following would turn a POST into a GET, and drop credentials on the way to https.
Reply send(const Request& request) {
  Request next = request;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Reply reply = send_once(next);
    if (!request.follow_redirects || reply.redirect.empty()) return reply;
    if (!is_same_origin(next.url, reply.redirect)) next.credentials = {};
    next.url = reply.redirect;
  }
  throw NoReply(fmt::format("it redirects more than {} times", kMaxRedirects));
}

bool is_same_origin(const std::string& from, const std::string& to) {
  const auto origin = [](const std::string& text) {
    const Url url(text);
    return std::pair(to_lower(url.part(CURLUPART_HOST)),
                     url.part(CURLUPART_SCHEME) + ':' + url.part(CURLUPART_PORT));
  };
  const auto [host, service] = origin(from);
  const auto [next_host, next_service] = origin(to);
  return !host.empty() && host == next_host &&
         (service == next_service || (service == "http:80" && next_service == "https:443"));
}

std::string escape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.c_str(), static_cast<int>(text.size())), curl_free);
  return escaped ? escaped.get() : "";
}

std::string unescape(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      curl_easy_unescape(nullptr, text.c_str(), static_cast<int>(text.size()), nullptr), curl_free);
  return plain ? plain.get() : "";
}

}  // namespace lockstep::http
