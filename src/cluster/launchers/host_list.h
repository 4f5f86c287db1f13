#pragma once
#include <string>
#include <vector>

#include "cluster/launchers/variables.h"

namespace lockstep {

inline constexpr int kMaxHosts = 200'000;

/// The names in a variable that holds a Slurm host list, such as "n[08-10,12],r[0-1]b[1-2]".
/// Empty if it is unset. Throws UsageError if it is malformed, or has more than kMaxHosts names or
/// a name of more than 255 bytes.
[[nodiscard]] std::vector<std::string> read_host_list(Variables& vars, const std::string& name);

/// Likewise for a count for each node: "2(x3),1" is 2, 2, 2, 1.
[[nodiscard]] std::vector<int> read_counts_per_node(Variables& vars, const std::string& name);

}  // namespace lockstep
