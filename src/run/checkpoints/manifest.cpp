#include "run/checkpoints/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/json.h"

namespace lockstep {
namespace {

using nlohmann::json;

/// A manifest's first two lines, which hold the checksum of all the others.
std::string opening_for(std::string_view rest) {
  return fmt::format("{{\n  \"checksum\": \"{:08x}\",\n", crc32_of(rest));
}

[[noreturn]] void throw_invalid(const char* key) {
  throw Malformed(fmt::format("{} has no valid \"{}\"", manifest_name, key));
}

std::int64_t count_at(const json& object, const char* key) {
  const auto count = json_count(json_member(object, key));
  if (!count) throw_invalid(key);
  return *count;
}

const json& member_of_type(const json& object, const char* key, json::value_t type) {
  const json& value = json_member(object, key);
  if (value.type() != type) throw_invalid(key);
  return value;
}

FileDigest read_digest(const json& entry) {
  FileDigest digest{.size = static_cast<std::uint64_t>(count_at(entry, "size"))};
  const auto text = member_of_type(entry, "crc32", json::value_t::string).get<std::string>();
  const char* end = text.data() + text.size();
  if (text.size() != 8 || std::from_chars(text.data(), end, digest.crc32, 16).ptr != end) {
    throw_invalid("crc32");
  }
  return digest;
}

}  // namespace

bool is_tensor_file_name(std::string_view name) {
  const auto plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
  };
  return name.ends_with(".safetensors") && !name.starts_with('.') &&
         std::ranges::all_of(name, plain);
}

std::string encode_manifest(const Manifest& manifest) {
  json files = json::object();
  for (const auto& [name, digest] : manifest.files) {
    files[name] = {{"size", digest.size}, {"crc32", fmt::format("{:08x}", digest.crc32)}};
  }
  json document = {{"format_version", checkpoint_format_version},
                   {"step", manifest.step},
                   {"epoch", manifest.epoch},
                   {"revision", manifest.revision},
                   {"for_requeue", manifest.for_requeue},
                   {"monitor", manifest.monitor},
                   {"score", manifest.score ? json(*manifest.score) : json()},
                   {"files", std::move(files)},
                   {"trainer", parse_json_object(manifest.trainer_json, "the trainer's record")}};
  if (manifest.is_interim) document["interim"] = true;
  const std::string rest =
      document.dump(2, ' ', false, json::error_handler_t::replace).substr(2) + "\n";
  std::string text = opening_for(rest) + rest;
  if (text.size() > max_manifest_bytes) {
    throw Malformed(fmt::format("{} would take {} bytes, past the limit of {}", manifest_name,
                                text.size(), max_manifest_bytes));
  }
  static_cast<void>(decode_manifest(text));  // Better to fail now than at the resume.
  return text;
}

Manifest decode_manifest(std::string_view text) {
  const json document = parse_json_object(text, manifest_name);
  // Before the checksum, which a later format may work out differently.
  const std::int64_t version = count_at(document, "format_version");
  if (version > checkpoint_format_version) {
    throw NewerFormat(fmt::format("has format version {}, and this lockstep reads up to version {}",
                                  version, checkpoint_format_version));
  }
  const std::size_t opening_size = opening_for("").size();
  if (text.size() < opening_size || !text.starts_with(opening_for(text.substr(opening_size)))) {
    throw Malformed(fmt::format("{} does not match its checksum", manifest_name));
  }
  if (version < 1) throw_invalid("format_version");

  Manifest manifest{
      .step = count_at(document, "step"),
      .epoch = count_at(document, "epoch"),
      .revision = count_at(document, "revision"),
      .for_requeue = member_of_type(document, "for_requeue", json::value_t::boolean).get<bool>(),
      .is_interim = json_member(document, "interim") == true,
      .monitor = member_of_type(document, "monitor", json::value_t::string).get<std::string>(),
      .trainer_json = member_of_type(document, "trainer", json::value_t::object).dump()};
  if (const json& score = json_member(document, "score"); !score.is_null()) {
    if (!score.is_number()) throw_invalid("score");
    manifest.score = score.get<double>();
  }
  const json& files = member_of_type(document, "files", json::value_t::object);
  for (const auto& [name, entry] : files.get_ref<const json::object_t&>()) {
    if (!is_tensor_file_name(name)) throw_invalid("files");
    manifest.files[name] = read_digest(entry);
  }
  if (!manifest.files.contains(model_file_name)) throw_invalid("files");
  return manifest;
}

std::map<std::string, std::string> metadata_in(const std::string& trainer_json) {
  const nlohmann::json record = nlohmann::json::parse(trainer_json, nullptr, false);
  std::map<std::string, std::string> metadata;
  for (const auto& [key, value] : json_member(record, "metadata").items()) {
    if (value.is_string()) metadata[key] = value;
  }
  return metadata;
}

std::optional<double> metric_measured_in(const std::string& trainer_json, const std::string& name) {
  const json record = json::parse(trainer_json, nullptr, false);
  const json& position = json_member(record, "position");
  const json& value = json_member(json_member(record, "metrics"), name.c_str());
  const bool is_fresh = json_member(position, "validated_step") == json_member(position, "step");
  return is_fresh && value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

}  // namespace lockstep
