#include "run/weights/shards.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "run/io/file_io.h"

namespace lockstep {
namespace {

constexpr std::uint64_t kMostIndexBytes = 100'000'000;

/// "model-00002-of-00003.safetensors" is "model-", 2, 3 and "-of-00003.safetensors".
struct ShardName {
  std::string head;
  std::int64_t number = 0;
  std::int64_t count = 0;
  std::string tail;
};

std::optional<ShardName> parse_shard_name(const std::string& name) {
  constexpr std::size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  const std::size_t of = name.rfind(kOf);
  if (of == std::string::npos || of <= kDigits || name[of - kDigits - 1] != '-') return {};
  const auto number = parse_int(name.substr(of - kDigits, kDigits));
  const auto count = parse_int(name.substr(of + kOf.size(), kDigits));
  if (!number || !count || *number < 1 || *number > *count) return {};
  return ShardName{name.substr(0, of - kDigits), *number, *count, name.substr(of)};
}

void require_shard(const Path& shard, const Path& source) {
  if (std::error_code absent; exists(shard, absent)) return;
  throw UsageError(fmt::format("{} belongs to a model in shards, of which {} is missing",
                               source.string(), printable(shard.string())),
                   "copy or download that file too");
}

}  // namespace

std::optional<Shards> read_shard_index(const Path& file) {
  const nlohmann::json json = parse_shallow_json(InputFile(file).read(kMostIndexBytes));
  const nlohmann::json& map = json_member(json, "weight_map");
  if (!map.is_object() || map.empty()) return std::nullopt;
  Shards shards;
  std::set<Path> files;
  for (const auto& [tensor, value] : map.items()) {
    const Path name = value.is_string() ? value.get<std::string>() : "";
    if (name.empty() || name.is_absolute() || std::ranges::count(name, Path("..")) > 0) {
      throw UsageError(fmt::format("the index {} names no file in its folder for '{}'",
                                   file.string(), printable(tensor)),
                       "copy, download or save it again");
    }
    files.insert(shards.index[tensor] = file.parent_path() / name);
  }
  shards.files.assign(files.begin(), files.end());
  for (const Path& shard : shards.files) require_shard(shard, file);
  return shards;
}

std::optional<Shards> shards_beside(const Path& file) {
  const auto name = parse_shard_name(file.filename());
  if (!name) return std::nullopt;
  Shards shards;
  for (std::int64_t number = 1; number <= name->count; ++number) {
    shards.files.push_back(file.parent_path() /
                           fmt::format("{}{:05}{}", name->head, number, name->tail));
    require_shard(shards.files.back(), file);
  }
  return shards;
}

std::optional<Path> weights_in_folder(const Path& folder) {
  const std::vector<std::string> names = list_names(folder);
  const auto is_first_shard = [](const std::string& name) {
    return parse_shard_name(name).value_or(ShardName{}).number == 1;
  };
  // A folder may hold one model in both formats, so the likelier kind of name wins.
  for (const char* const ending :
       {".safetensors.index.json", ".bin.index.json", ".safetensors", ".bin"}) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      const bool is_model =
          name.ends_with(".index.json") || name == "pytorch_model.bin" || is_first_shard(name);
      if (is_model && name.ends_with(ending)) found.push_back(name);
    }
    if (found.size() == 1) return folder / found.front();
    if (found.empty()) continue;
    throw UsageError(fmt::format("the directory {} holds several models: {}", folder.string(),
                                 printable(join(found, ", "))),
                     "name one of those files");
  }
  return std::nullopt;
}

}  // namespace lockstep
