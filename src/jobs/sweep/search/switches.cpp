#include "jobs/sweep/search/switches.h"

#include <unistd.h>

#include <algorithm>

namespace lockstep::sweep {
namespace {

constexpr std::size_t kMostScriptBytes = std::size_t{64} << 20U;

/// The arguments of the call whose "(" comes just before `text`, without blanks or comments, and
/// with ' for every quote.
std::string call_arguments(std::string_view text) {
  std::string arguments;
  char quote = 0;
  int depth = 1;
  for (std::size_t at = 0; at < text.size() && depth > 0; ++at) {
    const char letter = text[at];
    if (letter == '\\') {
      ++at;
    } else if (quote != 0 ? letter == quote : letter == '"' || letter == '\'') {
      quote = quote != 0 ? '\0' : letter;
      arguments += '\'';
    } else if (quote == 0 && letter == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (letter > ' ' && letter != '\'') {
      if (quote == 0 && letter == '(') ++depth;
      if (quote == 0 && letter == ')') --depth;
      arguments += letter;
    }
  }
  return arguments;
}

bool is_commented_out(std::string_view source, std::size_t at) {
  const std::size_t line = source.rfind('\n', at) + 1;
  return source.substr(line, at - line).find('#') != std::string_view::npos;
}

std::string python_sources(const std::vector<std::string>& command, const Path& directory) {
  std::string sources;
  for (std::size_t i = 0; i < command.size(); ++i) {
    std::string name = command[i];
    if (i > 0 && command[i - 1] == "-m") {
      std::ranges::replace(name, '.', '/');
      name += ".py";
    }
    const Path file = directory / name;
    std::error_code absent;
    if (!name.ends_with(".py") || !is_regular_file(file, absent)) continue;
    if (::access(file.c_str(), R_OK) == 0) sources += read_file(file, kMostScriptBytes) + '\n';
  }
  return sources;
}

}  // namespace

FlagForm declared_form(std::string_view source, const std::string& name) {
  for (const std::string_view call : {".add_argument(", ".option("}) {
    for (auto at = source.find(call); at != std::string::npos; at = source.find(call, at + 1)) {
      const std::string arguments = call_arguments(source.substr(at + call.size()));
      const auto has = [&](const std::string& part) {
        return arguments.find(part) != std::string::npos;
      };
      if (is_commented_out(source, at)) continue;
      if (has("'--" + name + "/--no-" + name + "'")) return FlagForm::kNegatable;
      if (!has("'--" + name + "'")) continue;
      if (has("BooleanOptionalAction")) return FlagForm::kNegatable;
      if (has("action='store_") || has("is_flag=True")) return FlagForm::kSwitch;
    }
  }
  return FlagForm::kValue;
}

void find_switches(std::vector<Parameter>& space, const std::vector<std::string>& command,
                   const Path& directory) {
  for (Parameter& parameter : space) {
    if (parameter.form != FlagForm::kValue || !parameter.is_boolean()) continue;
    parameter.form = declared_form(python_sources(command, directory), parameter.name);
  }
}

}  // namespace lockstep::sweep
