#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"
#include "cli/commands.h"
#include "options/command.h"
#include "run/checkpoints/catalog.h"
#include "run/checkpoints/directory_writer.h"
#include "run/checkpoints/shipped_weights.h"
#include "run/terminal/follow.h"
#include "run/weights/safetensors.h"
#include "run/weights/weights.h"

namespace lockstep::cli {
namespace {

using nlohmann::json;

/// All that `inspect` found out. The lists of checkpoints are for a run directory alone.
struct Inspection {
  Weights weights;
  std::int64_t parameter_count = 0;
  std::string sha256;
  std::vector<CatalogEntry> checkpoints;
  std::map<Path, std::vector<std::string>> links;  ///< By the name of their target.
  std::vector<std::string> set_aside;
  std::optional<std::int64_t> shipped_step;  ///< Set if an early stop makes it an earlier one.
};

void inspect_run(const Path& directory, Inspection& found) {
  found.checkpoints = list_checkpoints(directory);
  for (CatalogEntry& entry : found.checkpoints) static_cast<void>(load_entry(entry));
  // What a live run pruned meanwhile is not damaged.
  std::erase_if(found.checkpoints, [](const auto& entry) { return !is_taken(entry.directory); });
  for (const char* link : {"best", "last"}) {
    std::error_code no_link;
    found.links[std::filesystem::read_symlink(directory / link, no_link)].emplace_back(link);
  }
  for (const std::string& name : list_names(directory)) {
    if (name.starts_with(set_aside_prefix)) found.set_aside.push_back(name);
  }
}

Inspection inspect_path(const Path& path) {
  Inspection found{.weights = open_weights(path)};
  const HostTensors& tensors = found.weights.file.tensors;
  for (const auto& [name, tensor] : tensors) {
    found.parameter_count += element_count(tensor.shape).value_or(0);
  }
  found.sha256 = weights_sha256(tensors);
  if (std::filesystem::is_directory(path) && !is_checkpoint(path)) {
    inspect_run(checkpoints_of(path), found);
    if (const auto best = best_before_early_stop(path)) found.shipped_step = best->step;
  }
  return found;
}

std::vector<std::string> links_to(const CatalogEntry& entry, const Inspection& found) {
  const auto links = found.links.find(entry.directory.filename());
  return links == found.links.end() ? std::vector<std::string>() : links->second;
}

std::string inspection_as_json(const Inspection& found) {
  const Weights& weights = found.weights;
  json tensors = json::object();
  for (const auto& [name, tensor] : weights.file.tensors) {
    tensors[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}};
  }
  json checkpoints = json::array();
  for (const CatalogEntry& entry : found.checkpoints) {
    const bool scored = entry.manifest && entry.manifest->score;
    checkpoints.push_back({{"name", entry.directory.filename().string()},
                           {"step", entry.step},
                           {"monitor", scored ? json(entry.manifest->monitor) : json()},
                           {"score", scored ? or_null(entry.manifest->score) : json()},
                           {"links", links_to(entry, found)},
                           {"damage", entry.damage.empty() ? json() : json(entry.damage)}});
  }
  const json document = {{"source", weights.source.string()},
                         {"format", weights.format},
                         {"step", or_null(weights.step)},
                         {"epoch", or_null(weights.epoch)},
                         {"parameter_count", found.parameter_count},
                         {"weights_sha256", found.sha256},
                         {"tensors", std::move(tensors)},
                         {"metadata", weights.file.metadata},
                         {"skipped", weights.skipped},
                         {"checkpoints", std::move(checkpoints)}};
  return document.dump(2, ' ', false, json::error_handler_t::replace);
}

/// Each row starts a new line, and each column is as wide as its widest cell.
std::string as_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += '\n';
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += fmt::format("{:<{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

std::string checkpoint_table(const Inspection& found) {
  std::vector<std::vector<std::string>> rows = {{"checkpoint", "score", "links", "state"}};
  for (const CatalogEntry& entry : found.checkpoints) {
    const bool scored = entry.manifest && entry.manifest->score;
    rows.push_back({entry.directory.filename().string(),
                    scored ? fmt::format("{} {:.6g}", printable(entry.manifest->monitor),
                                         *entry.manifest->score)
                           : "-",
                    join(links_to(entry, found), ", "),
                    entry.damage.empty() ? "verified" : "DAMAGED: " + entry.damage});
  }
  for (const std::string& name : found.set_aside) {
    rows.push_back({printable(name), "-", "", "set aside"});
  }
  return as_columns(rows);
}

std::string inspection_as_text(const Inspection& found) {
  const Weights& weights = found.weights;
  std::vector<std::vector<std::string>> tensors = {{"tensor", "type", "shape"}};
  for (const auto& [name, tensor] : weights.file.tensors) {
    tensors.push_back({printable(name), tensor.dtype, describe_shape(tensor.shape)});
  }
  for (const std::string& name : weights.skipped) {
    tensors.push_back({printable(name), "-", "skipped: not a tensor"});
  }

  std::vector<std::vector<std::string>> facts = {{"source", weights.source.string()},
                                                 {"format", weights.format}};
  if (weights.step) facts.push_back({"step", std::to_string(*weights.step)});
  if (weights.epoch) facts.push_back({"epoch", std::to_string(*weights.epoch)});
  if (found.shipped_step) {
    facts.push_back({"stopped early",
                     fmt::format("predict and export use the best step, {}", *found.shipped_step)});
  }
  for (const auto& [key, value] : weights.file.metadata) {
    facts.push_back({"metadata", printable(key) + " = " + printable(value)});
  }
  const auto tensor_count = static_cast<std::int64_t>(weights.file.tensors.size());
  facts.push_back({"parameters", fmt::format("{} in {}, buffers included", found.parameter_count,
                                             count_of(tensor_count, "tensor"))});
  facts.push_back({"weights_sha256", found.sha256});

  // The long list comes first, so that the summary stays on the screen.
  std::string text = as_columns(tensors).substr(1) + "\n" + as_columns(facts);
  if (!found.checkpoints.empty()) text += "\n" + checkpoint_table(found);
  return text;
}

}  // namespace

int run_inspect(const std::vector<std::string>& arguments) {
  bool as_json = false;
  Flags flags(
      "Describes a weights file (safetensors, .pt or .ckpt), a checkpoint or a run directory, "
      "and verifies checkpoints.");
  flags.add("json", as_json, "Print one JSON object");
  std::vector<std::string> paths;
  const std::string usage = "lockstep inspect [FLAGS] PATH";
  if (parse_command(usage, arguments, flags, &paths) == ParseOutcome::kAnswered) return 0;
  if (paths.size() != 1) {
    throw UsageError(fmt::format("inspect takes one path, and was given {}", paths.size()), usage);
  }
  const Inspection found = inspect_path(paths.front());
  to_standard_output((as_json ? inspection_as_json(found) : inspection_as_text(found)) + '\n');
  return 0;
}

}  // namespace lockstep::cli
