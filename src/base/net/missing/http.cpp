// In place of ../http.cpp, for a build without libcurl.
#include "base/net/http.h"

#include <lockstep/error.h>

namespace lockstep::http {
namespace {

[[noreturn]] void throw_built_without_curl() {
  throw UsageError("this lockstep was built without libcurl, so it cannot reach a server",
                   "install libcurl4-openssl-dev (apt) or libcurl (conda), and build it again");
}

}  // namespace

Reply send(const Request& /*request*/) { throw_built_without_curl(); }

bool is_same_origin(const std::string& /*from*/, const std::string& /*to*/) {
  throw_built_without_curl();
}

std::string escape(const std::string& /*text*/) { throw_built_without_curl(); }

std::string unescape(const std::string& /*text*/) { throw_built_without_curl(); }

}  // namespace lockstep::http
