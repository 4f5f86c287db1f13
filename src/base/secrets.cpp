#include "base/secrets.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr const char* kHidden = "***";

bool names_a_secret(std::string_view name) {
  std::string plain = to_lower(name);
  std::erase_if(plain, [](char letter) { return letter == '-' || letter == '_'; });
  const auto endings = {"token",     "password",  "passwd",     "secret",     "apikey",
                        "accesskey", "secretkey", "accountkey", "credential", "signature"};
  return plain == "sig" ||
         std::ranges::any_of(endings, [&](const char* ending) { return plain.ends_with(ending); });
}

/// `rest` is what follows "://".
std::string redact_uri(std::string rest) {
  // A password may hold an unescaped '/', so with a ':' the credentials run to the last '@'.
  const std::size_t host_end = rest.find_first_of("/?#");
  const std::size_t colon = rest.find(':');
  const bool is_port = colon < host_end && parse_int(rest.substr(colon + 1, host_end - colon - 1));
  const std::size_t at = rest.rfind('@', colon < host_end && !is_port ? rest.size() : host_end);
  if (at != std::string::npos) rest.replace(0, at, kHidden);

  const std::size_t query = rest.find('?');
  if (query == std::string::npos) return rest;
  std::vector<std::string> fields = split(std::string_view(rest).substr(query + 1), '&');
  for (std::string& field : fields) {
    const std::size_t equals = field.find('=');
    if (equals != std::string::npos && names_a_secret(field.substr(0, equals))) {
      field.replace(equals + 1, std::string::npos, kHidden);
    }
  }
  return rest.substr(0, query + 1) + join(fields, "&");
}

}  // namespace

std::string redact(std::string_view name, const std::string& value) {
  if (names_a_secret(name) && !value.empty() && !parse_int(value)) return kHidden;
  std::string shown;
  std::size_t done = 0;
  for (std::size_t mark = value.find("://"); mark != std::string::npos;) {
    const std::size_t begin = mark + 3;
    mark = value.find("://", begin);
    const std::size_t end = std::min({mark, value.find_first_of(" \t\n", begin), value.size()});
    shown += value.substr(done, begin - done) + redact_uri(value.substr(begin, end - begin));
    done = end;
  }
  return shown + value.substr(done);
}

std::vector<std::string> redact_command_line(std::vector<std::string> words) {
  std::string flag;
  for (std::string& word : words) {
    const std::string before = std::exchange(flag, "");
    const std::size_t equals = word.find('=');
    if (!word.starts_with("--")) {
      word = redact(before, word);
    } else if (equals == std::string::npos) {
      flag = word;
    } else {
      word = word.substr(0, equals + 1) + redact(word.substr(0, equals), word.substr(equals + 1));
    }
  }
  return words;
}

}  // namespace lockstep
