#pragma once
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"

/// The data that the report's script, in page/, draws. It is no stored format: the two always
/// travel together.
namespace lockstep::report {

/// The page, with "{{data}}" where the JSON goes. CMake makes it from page/.
[[nodiscard]] std::string_view page_template();

/// A list with an entry for each. The more there are, the more their curves are thinned.
[[nodiscard]] nlohmann::json describe_runs(const std::vector<Path>& run_dirs);

/// Its title, leaderboard and runs; null if the directory is no sweep's. Throws UsageError if the
/// sweep's own files are damaged.
[[nodiscard]] nlohmann::json describe_sweep(const Path& directory);

/// Adds the results by class, the logged images and texts, and the profile. A file that cannot be
/// read joins its problems.
void add_details(const Path& run_dir, nlohmann::json& run);

/// Cut to the digits that the page can show. JSON has no NaN or infinities, so those are words.
[[nodiscard]] nlohmann::json number(double value);

/// Undoes csv::text_cell's guard against formulas.
[[nodiscard]] std::string cell_text(std::string_view cell);

/// Hands `read` each record of a CSV file that is not blank, if the file is there. Throws
/// UsageError if it is not text or is over 256 MiB.
void read_records(const Path& file,
                  const std::function<void(const std::vector<std::string>&)>& read);

}  // namespace lockstep::report
