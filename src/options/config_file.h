#pragma once
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"

namespace lockstep::options {

/// The limit on a config file, and on its values once aliases are expanded.
inline constexpr std::size_t kMaxConfigBytes = std::size_t{256} * 1024;

struct ConfigEntry {
  std::string key{};                  ///< As written.
  std::optional<std::string> text{};  ///< Nothing for null. A list's items are joined by commas.
  bool is_list = false;
  int line = 0;
  std::vector<std::string> items{};  ///< Of a list; or of a mapping, each as "KEY=VALUE".
};

/// The entries of a flat YAML mapping, in order; JSON is read as the YAML that it is. Only the
/// entries named in `may_nest` may hold a mapping. Throws UsageError, naming `file` and the line.
[[nodiscard]] std::vector<ConfigEntry> parse_config(std::string_view bytes, const Path& file,
                                                    const std::vector<std::string>& may_nest = {});

}  // namespace lockstep::options
