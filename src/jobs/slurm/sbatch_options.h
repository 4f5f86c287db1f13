#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// sbatch's options, as #SBATCH lines and variables give them. All pure functions.
namespace lockstep::jobs {

struct SbatchOption {
  std::string name;     ///< The long one, in full and without dashes.
  std::string value{};  ///< Without quotes.
  std::string text{};   ///< As it was written.
};

struct SbatchLine {
  std::vector<SbatchOption> options;
  bool is_valid = true;  ///< False for an open quote or a stray word, which sbatch refuses.
};

/// `words` is what follows "#SBATCH".
[[nodiscard]] SbatchLine read_sbatch_line(std::string_view words);

/// Those of all the #SBATCH lines in `text`.
[[nodiscard]] std::vector<SbatchOption> read_sbatch_options(const std::string& text);

/// The option that sbatch would take from this variable, if any.
[[nodiscard]] std::optional<SbatchOption> option_of_variable(const std::string& name,
                                                             const std::string& value);

/// Whether sbatch refuses the two together, as --mem and --mem-per-cpu.
[[nodiscard]] bool exclude_each_other(const SbatchOption& a, const SbatchOption& b);

/// Whether it says how many GPUs the job needs.
[[nodiscard]] bool counts_gpus(const SbatchOption& option);

/// One #SBATCH line; none for an empty value. Throws UsageError for a value of several lines.
[[nodiscard]] std::string directive(const std::string& option, const std::string& value);

}  // namespace lockstep::jobs
