#include "jobs/sweep/configs.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/hash.h"
#include "base/name_words.h"
#include "base/text.h"
#include "jobs/plan/plan.h"
#include "options/values.h"

namespace lockstep::sweep {
namespace {

constexpr std::size_t kLargestConfig = std::size_t{16} << 20U;

/// Nothing for what cannot be a config file. A pipe is never read, since that would empty it.
std::optional<std::string> config_text(const Path& file) {
  std::error_code absent;
  if (!is_regular_file(file, absent) || file_size(file, absent) > kLargestConfig ||
      ::access(file.c_str(), R_OK) != 0) {
    return std::nullopt;
  }
  return read_file(file, kLargestConfig);
}

bool speaks_of_config(std::string_view name) {
  return std::ranges::any_of(name_words(name), [](const std::string& word) {
    return is_listed(word,
                     "config configs configuration cfg conf flagfile hparams hyp hyperparameters "
                     "options opts params parameters settings");
  });
}

bool is_config_flag(const std::string& word) {
  return word == "-c" ||
         (word.starts_with('-') && word.find('=') == std::string::npos && speaks_of_config(word));
}

/// Whether the flag or key before `parts[index]` says that it is a file which the trials write.
bool is_output(const std::vector<std::string>& parts, std::size_t index) {
  if (index == 0 || parts[index - 1].find_first_of("./=") != std::string::npos) return false;
  return std::ranges::any_of(name_words(parts[index - 1]), [](const std::string& word) {
    return is_listed(word, "out output outfile save dump write export result results");
  });
}

/// Not any ".json", which is as often a file that the trials write.
bool is_named_like_config(const Path& file) {
  const std::string extension = to_lower(file.extension().string());
  return is_listed(extension, ".yaml .yml .toml .ini .cfg .conf .gin .jsonnet") ||
         (extension == ".json" && speaks_of_config(file.stem().string()));
}

/// The parts of a shell line or of a config file that could be paths.
std::vector<std::string> path_like_parts(std::string text) {
  for (const char separator : std::string_view("\t\r\n=,;:'\"[](){}")) {
    std::ranges::replace(text, separator, ' ');
  }
  std::vector<std::string> parts = split(text, ' ');
  std::erase(parts, "");
  return parts;
}

std::string with_input_paths(std::string word, const Job& job) {
  for (const std::string& input : job.inputs) {
    const auto [name, path] = jobs::split_assignment(input);
    const std::string placeholder = "${{inputs." + name + "}}";
    if (const auto at = word.find(placeholder); at != std::string::npos) {
      word.replace(at, placeholder.size(), path.empty() ? "" : absolute(Path(path)).string());
    }
  }
  return word;
}

/// Adds the words that follow a config flag or "@", or are named like config files.
void add_config_names(const std::vector<std::string>& words, std::vector<std::string>& names) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (is_output(words, i)) continue;
    const bool follows_flag = i > 0 && is_config_flag(words[i - 1]);
    if (word.starts_with('@')) {
      names.push_back(word.substr(1));  // argparse's file of arguments.
    } else if (follows_flag || is_named_like_config(word)) {
      names.push_back(options::expand_home(word));
    }
  }
}

std::vector<std::string> config_names(const std::vector<std::string>& words, const Job& job) {
  std::vector<std::string> whole;
  std::vector<std::string> names;
  for (const std::string& given : words) {
    const std::string word = with_input_paths(given, job);
    const auto [flag, value] = jobs::split_assignment(word);
    whole.push_back(flag);
    if (!value.empty()) whole.insert(whole.end(), {value, word});
    const std::vector<std::string> parts = path_like_parts(word);
    if (parts.size() > 1) add_config_names(parts, names);  // As in sh -c 'fit --config a.json'.
  }
  add_config_names(whole, names);
  return names;
}

}  // namespace

Path program_directory(const Job& job) { return job.on == "azureml" ? job.azureml.code : Path(); }

ConfigDigests find_configs(const std::vector<std::string>& words, const Job& job) {
  const Path directory = program_directory(job);
  std::deque<Path> due;
  for (const std::string& name : config_names(words, job)) due.push_back(directory / name);
  ConfigDigests digests;
  for (; !due.empty(); due.pop_front()) {
    const Path file = due.front().lexically_normal();
    if (digests.contains(file.string())) continue;
    const std::optional<std::string> text = config_text(file);
    if (!text) continue;
    digests[file.string()] = sha256_hex(*text);
    const std::vector<std::string> parts = path_like_parts(*text);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Path part = parts[i];
      const bool is_same_kind = part.has_extension() && part.extension() == file.extension();
      if ((!is_same_kind && !is_named_like_config(part)) || is_output(parts, i)) continue;
      due.insert(due.end(), {file.parent_path() / part, directory / part});
    }
  }
  return digests;
}

ConfigDigests find_configs(const Plan& plan, const Job& job) {
  std::vector<std::string> words = plan.command;
  for (const Parameter& parameter : plan.parameters) {
    for (const std::string& value : parameter.values) {
      words.insert(words.end(), {"--" + parameter.name, value});
    }
  }
  return find_configs(words, job);
}

void require_same_configs(const Plan& stored, const std::vector<Trial>& with_results,
                          const Plan& asked, const Job& job) {
  if (with_results.empty() || stored.configs == asked.configs) return;
  std::vector<std::string> words = stored.command;
  for (const Trial& trial : with_results) {
    for (std::string& word : stored.arguments(trial.number)) words.push_back(std::move(word));
  }
  const ConfigDigests in_use = find_configs(words, job);
  for (const auto& [file, digest] : stored.configs) {
    const auto now = asked.configs.find(file);
    const bool is_gone = now == asked.configs.end();
    if (!is_gone && (now->second == digest || !in_use.contains(file))) continue;
    throw UsageError(
        fmt::format(
            "{} {} since trials of {} read it, so new trials could not be compared with them", file,
            is_gone ? "has gone" : "has changed", stored.root.string()),
        "restore the file to go on with that sweep, or give another --sweep-dir");
  }
}

std::optional<std::string> config_change(const Plan& plan) {
  for (const auto& [file, digest] : plan.configs) {
    // One that a compute node cannot see may be brought there by the job's set-up.
    const std::optional<std::string> text = config_text(plan.working_directory / file);
    if (text && sha256_hex(*text) != digest) return file + " has changed since the sweep started";
  }
  return std::nullopt;
}

}  // namespace lockstep::sweep
