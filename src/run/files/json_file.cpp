#include "run/files/json_file.h"

#include <fmt/format.h>
#include <lockstep/error.h>

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostBytes = std::size_t{64} << 20U;

}  // namespace

void read_json_file(const Path& file, int format_version,
                    const std::function<void(const Json&)>& read) {
  if (std::error_code absent; !exists(file, absent)) return;
  const Json json = parse_shallow_json(read_file(file, kMostBytes));
  const char* const remedy = "restore it, or move it away";
  if (!json.is_object()) throw UsageError(file.string() + " is damaged: it is not JSON", remedy);
  try {
    if (const int found = json.at("format_version"); found > format_version) {
      throw UsageError(fmt::format("{} has format {}, and this lockstep reads up to {}",
                                   file.string(), found, format_version),
                       "use the lockstep that wrote it, or a later one");
    }
    read(json);
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{} is damaged: {}", file.string(), error.what()), remedy);
  }
}

void write_json_file(const Path& file, int format_version, Json fields) {
  fields["format_version"] = format_version;
  replace_file(file, fields.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

}  // namespace lockstep
