#pragma once
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

/// Values of a job as people type them, and as schedulers take them.
namespace lockstep::jobs {

/// As sbatch reads --time: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, and 0 or "unlimited" for no limit.
/// Also 90s, 10m, 2h and 1d. Throws UsageError.
[[nodiscard]] std::chrono::seconds read_time_limit(const std::string& text);

/// "HH:MM:SS", or "D-HH:MM:SS" from a day on.
[[nodiscard]] std::string spell_time_limit(std::chrono::seconds time);

/// "16G", "16 GiB", "1.5g" or a number of megabytes, as sbatch's --mem takes it. Throws UsageError.
[[nodiscard]] std::string read_memory(const std::string& text);

/// "0-3,7". Requires ascending indices.
[[nodiscard]] std::string spell_indices(const std::vector<std::int64_t>& indices);

/// At most 60 letters, digits, dashes and underscores, from a letter or digit on; never empty.
[[nodiscard]] std::string plain_name(const std::string& text);

}  // namespace lockstep::jobs
