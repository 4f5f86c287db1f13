#include "jobs/slurm/sbatch_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <utility>

#include "base/text.h"
#include "jobs/plan/plan.h"

namespace lockstep::jobs {
namespace {

/// The options that have a variable, or that lockstep must recognise.
constexpr std::string_view kSbatchNames =
    "account acctg-freq array batch bb cluster-constraint clusters consolidate-segments constraint "
    "container container-id core-spec cpu-freq cpus-per-gpu cpus-per-task delay-boot distribution "
    "error exclusive export get-user-env gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket "
    "gpus-per-task gres gres-flags hint input job-name mem mem-bind mem-per-cpu mem-per-gpu "
    "network "
    "no-kill no-requeue nodes ntasks ntasks-per-node open-mode output overcommit oversubscribe "
    "partition profile qos quiet requeue reservation segment signal spread-job spread-segments "
    "switches test-only thread-spec threads-per-core time tres-bind tres-per-task use-min-nodes "
    "wait wait-all-nodes wckey";

std::string full_name(const std::string& written) {
  static const std::map<std::string, std::string> synonyms = {
      {"-A", "account"},       {"-a", "array"},           {"-C", "constraint"},
      {"-c", "cpus-per-task"}, {"-e", "error"},           {"-G", "gpus"},
      {"-i", "input"},         {"-J", "job-name"},        {"-k", "no-kill"},
      {"-M", "clusters"},      {"-m", "distribution"},    {"-N", "nodes"},
      {"-n", "ntasks"},        {"-O", "overcommit"},      {"-o", "output"},
      {"-p", "partition"},     {"-Q", "quiet"},           {"-q", "qos"},
      {"-S", "core-spec"},     {"-s", "oversubscribe"},   {"-t", "time"},
      {"-W", "wait"},          {"--cluster", "clusters"}, {"--tasks-per-node", "ntasks-per-node"}};
  if (const auto known = synonyms.find(written); known != synonyms.end()) return known->second;
  if (!written.starts_with("--")) return written;
  // A name may be cut short, as long as it is the start of only one.
  const std::string name = written.substr(2);
  std::vector<std::string> names = split(kSbatchNames, ' ');
  std::erase_if(names, [&](const std::string& known) { return !known.starts_with(name); });
  return names.size() == 1 ? names.front() : name;
}

struct SbatchWord {
  std::string value;
  std::string text;
};

/// sbatch has quoting rules of its own. Returns false if a quote is left open.
bool split_sbatch_words(std::string_view line, std::vector<SbatchWord>& words) {
  char quote = 0;
  bool escaped = false;
  bool in_word = false;
  for (const char c : line) {
    const bool is_bare = quote == 0 && !escaped;
    if (is_bare && c == '#') break;
    if (is_bare && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    words.back().text += c;
    if (!escaped && c == '\\') {
      escaped = true;
    } else if (!escaped && (is_bare ? c == '"' || c == '\'' : c == quote)) {
      quote = is_bare ? c : '\0';
    } else {
      words.back().value += c;
      escaped = false;
    }
  }
  return quote == 0;
}

}  // namespace

SbatchLine read_sbatch_line(std::string_view words) {
  std::vector<SbatchWord> parts;
  SbatchLine line;
  line.is_valid = split_sbatch_words(words, parts);
  for (const auto& [word, text] : parts) {
    if (word.starts_with("--")) {
      const auto [name, value] = split_assignment(word);
      line.options.push_back({full_name(name), value, text});
    } else if (word.starts_with('-') && word.size() > 1) {
      line.options.push_back({full_name(word.substr(0, 2)), word.substr(2), text});
    } else if (line.options.empty() || !line.options.back().value.empty()) {
      line.is_valid = false;
    } else {
      line.options.back().value = word;
      line.options.back().text += " " + text;
    }
  }
  return line;
}

std::vector<SbatchOption> read_sbatch_options(const std::string& text) {
  std::vector<SbatchOption> options;
  for (const std::string& line : split(text, '\n')) {
    if (!line.starts_with("#SBATCH")) continue;
    std::ranges::move(read_sbatch_line(line.substr(7)).options, std::back_inserter(options));
  }
  return options;
}

std::optional<SbatchOption> option_of_variable(const std::string& name, const std::string& value) {
  static const std::map<std::string, std::string> irregular = {
      {"SBATCH_ARRAY_INX", "array"},       {"SBATCH_BURST_BUFFER", "bb"},
      {"SBATCH_CPU_FREQ_REQ", "cpu-freq"}, {"SBATCH_MEM_PER_NODE", "mem"},
      {"SBATCH_REQ_SWITCH", "switches"},   {"SBATCH_SEGMENT_SIZE", "segment"},
      {"SBATCH_TIMELIMIT", "time"},        {"SBATCH_WAIT4SWITCH", "switches"},
      {"SLURM_CLUSTERS", "clusters"},      {"SLURM_HINT", "hint"}};
  if (const auto known = irregular.find(name); known != irregular.end()) {
    return SbatchOption{known->second, value};
  }
  if (!name.starts_with("SBATCH_")) return std::nullopt;
  std::string option = to_lower(name.substr(7));
  std::ranges::replace(option, '_', '-');
  return SbatchOption{option, value};
}

bool exclude_each_other(const SbatchOption& a, const SbatchOption& b) {
  constexpr auto kRivals = std::to_array<std::string_view>(
      {"mem mem-per-cpu mem-per-gpu", "cpus-per-task cpus-per-gpu", "exclusive oversubscribe"});
  if (a.name == b.name) return false;
  const auto are_among = [&](std::string_view group) {
    const std::vector<std::string> names = split(group, ' ');
    return std::ranges::count(names, a.name) > 0 && std::ranges::count(names, b.name) > 0;
  };
  return std::ranges::any_of(kRivals, are_among) ||
         (are_among("gres gpus-per-node") && counts_gpus(a) && counts_gpus(b));
}

bool counts_gpus(const SbatchOption& option) {
  if (option.name != "gres") return option.name.starts_with("gpus");
  return std::ranges::any_of(split(option.value, ','), [](const std::string& resource) {
    return resource == "gpu" || resource.starts_with("gpu:");
  });
}

std::string directive(const std::string& option, const std::string& value) {
  if (value.empty()) return "";
  require_one_line("the value of #SBATCH --" + option, value);
  if (value.find_first_of(" \"'#\\") == std::string::npos) {
    return fmt::format("#SBATCH --{}={}\n", option, value);
  }
  std::string escaped;
  for (const char c : value) escaped += (c == '"' || c == '\\' ? "\\" : "") + std::string(1, c);
  return fmt::format("#SBATCH --{}=\"{}\"\n", option, escaped);
}

}  // namespace lockstep::jobs
