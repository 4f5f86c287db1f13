#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "base/os/files.h"
#include "jobs/sweep/search/parameter.h"

/// Flags that take no value, such as argparse's `store_true`.
namespace lockstep::sweep {

/// How Python `source` declares --`name` to argparse or click; kValue if it does not.
[[nodiscard]] FlagForm declared_form(std::string_view source, const std::string& name);

/// Gives each parameter whose values are all true or false the form that the Python scripts in
/// `command`, which runs in `directory`, declare for it. They are read, and never run.
void find_switches(std::vector<Parameter>& space, const std::vector<std::string>& command,
                   const Path& directory);

}  // namespace lockstep::sweep
