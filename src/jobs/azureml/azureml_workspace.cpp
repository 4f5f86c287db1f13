#include <fmt/format.h>
#include <lockstep/error.h>

#include <array>
#include <map>

#include "base/text.h"
#include "jobs/azureml/azureml_file.h"
#include "jobs/record.h"
#include "options/config_file.h"
#include "options/values.h"

namespace lockstep::jobs {
namespace {

struct Part {
  const char* flag;
  const char* key;      ///< In config.json.
  const char* segment;  ///< In its "Scope".
  std::string AzureMlOptions::* option;
};

constexpr auto kParts = std::to_array<Part>({
    {"--subscription", "subscription_id", "subscriptions", &AzureMlOptions::subscription},
    {"--resource-group", "resource_group", "resourcegroups", &AzureMlOptions::resource_group},
    {"--workspace-name", "workspace_name", "workspaces", &AzureMlOptions::workspace},
});

/// Many other things are called config.json.
bool speaks_of_a_workspace(const Path& file) {
  std::error_code error;
  if (std::filesystem::file_size(file, error) > options::kMaxConfigBytes || error) return false;
  std::string text = to_lower(read_file(file, options::kMaxConfigBytes));
  std::erase(text, '\0');  // So that the words are found in UTF-16 too.
  return text.find("subscription") != std::string::npos &&
         text.find("workspace") != std::string::npos;
}

Path find_config(Path directory) {
  for (;; directory = directory.parent_path()) {
    for (const char* const name : {".azureml/config.json", "aml_config/config.json"}) {
      if (is_there(directory / name)) return directory / name;
    }
    if (speaks_of_a_workspace(directory / "config.json")) return directory / "config.json";
    if (!directory.has_relative_path()) return {};
  }
}

/// Its entries, and the pairs of its "Scope", by canonical name.
std::map<std::string, std::string> read_config(const Path& file) {
  std::map<std::string, std::string> values;
  for (const auto& entry : options::parse_config(read_file(file, options::kMaxConfigBytes), file)) {
    values[options::canonical_name(entry.key)] = trim(entry.text.value_or(""));
  }
  const std::vector<std::string> scope = split(values["scope"], '/');
  for (std::size_t at = 1; at + 1 < scope.size(); at += 2) {
    values["/" + to_lower(scope[at])] = scope[at + 1];
  }
  return values;
}

}  // namespace

std::vector<std::string> workspace_flags(const AzureMlOptions& options, const Path& work_dir) {
  Path file = options.workspace_config;
  // A workspace that flags name in full must not get another one's subscription.
  if (file.empty() && (options.resource_group.empty() || options.workspace.empty())) {
    file = find_config(work_dir);
  }
  auto config = file.empty() ? std::map<std::string, std::string>() : read_config(file);
  std::vector<std::string> flags;
  for (const Part& part : kParts) {
    std::string value = options.*part.option;
    if (value.empty()) value = config[options::canonical_name(part.key)];
    if (value.empty()) value = config[std::string("/") + part.segment];
    if (value.empty() && !file.empty()) {
      throw UsageError(fmt::format("{} has no {}", file.string(), part.key),
                       "download config.json again from the workspace's page in Azure ML studio");
    }
    require_one_line(part.flag, value);
    if (!value.empty()) flags.insert(flags.end(), {part.flag, value});
  }
  return flags;
}

}  // namespace lockstep::jobs
