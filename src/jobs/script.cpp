#include "jobs/script.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <map>

#include "base/secrets.h"
#include "base/text.h"
#include "jobs/shell.h"
#include "options/values.h"

namespace lockstep::jobs {
namespace {

/// What each declared ${{...}} stands for, made only if it is used.
using Macros = std::map<std::string, std::function<std::string()>>;

std::string word_text(std::string_view word, const Macros& macros) {
  std::string text;
  for (std::size_t at = 0; (at = word.find("${{", at)) != std::string_view::npos;) {
    const auto end = word.find("}}", at);
    if (end == std::string_view::npos) break;
    const auto macro = macros.find(std::string(trim(word.substr(at + 3, end - at - 3))));
    if (macro == macros.end()) {
      ++at;
      continue;
    }
    text += (at > 0 ? shell_word(word.substr(0, at)) : "") + macro->second();
    word.remove_prefix(end + 2);
    at = 0;
  }
  return text.empty() || !word.empty() ? text + shell_word(word) : text;
}

}  // namespace

std::string command_text(const Job& job, const Place& place) {
  Macros macros;
  const auto declare = [&](const std::string& kind, const std::vector<std::string>& items) {
    for (const std::string& item : items) {
      const auto parts = split_assignment(item);
      macros[kind + "." + parts.first] = [&place, kind, parts] {
        return place(kind, parts.first, parts.second);
      };
    }
  };
  declare("inputs", job.inputs);
  declare("outputs", job.outputs);
  std::vector<std::string> words;
  for (const std::string& word : job.command) words.push_back(word_text(word, macros));
  return join(words, " ");
}

std::string command_text(const Plan& plan) {
  return command_text(plan.job, [&](const std::string& kind, const std::string& name,
                                    const std::string& value) {
    if (kind == "outputs") return shell_word((plan.job.job_dir / kind / name).string());
    if (value.starts_with("azureml:")) {
      throw UsageError(fmt::format("the input {} is in Azure ML ({})", name, redact("", value)),
                       fmt::format("add --input {}=PATH with a path on this machine", name));
    }
    if (value.find("://") != std::string::npos) return shell_word(value);
    return shell_word((plan.work_dir / options::expand_home(value)).lexically_normal().string());
  });
}

std::string hidden_from_launcher(const std::string& line) {
  return "bash -c " + shell_word("exec " + line + " \"$@\"") + " bash";
}

std::string setup_text(const Plan& plan) {
  const Job& job = plan.job;
  std::string text;
  if (!job.conda_env.empty()) {
    text += "eval \"$(conda shell.bash hook)\"\n" +
            shell_line({"conda", "activate", options::expand_home(job.conda_env)}) + "\n";
  }
  text += fmt::format("export {}={}\n", kRunRootVariable,
                      shell_word((job.job_dir / "outputs" / kRunsOutput).string()));
  for (const std::string& item : job.env) {
    const auto [name, value] = split_assignment(item);
    text += fmt::format("export {}={}\n", name, shell_word(value));
  }
  for (const std::string& command : job.setup) text += std::string(trim(command)) + "\n";
  return text;
}

}  // namespace lockstep::jobs
