#include "base/os/environment.h"

#include <unistd.h>

#include <array>

#include "base/os/files.h"
#include "base/text.h"

namespace lockstep {

Environment current_environment() {
  Environment env;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const auto equals = text.find('=');
    if (equals != std::string_view::npos)
      env.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return env;
}

std::string variable(const Environment& env, const std::string& name) {
  const auto found = env.find(name);
  return found == env.end() ? std::string() : found->second;
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<std::string> command_line() {
  auto words = split(read_file("/proc/self/cmdline", 64U << 20U), '\0');
  if (!words.empty()) words.pop_back();  // The last word is terminated too.
  return words;
}

}  // namespace lockstep
