#include "run/weights/safetensors.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/json.h"
#include "run/io/file_io.h"

namespace lockstep {
namespace {

using nlohmann::json;

constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.
constexpr const char* metadata_key = "__metadata__";

struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::string_view name;
  auto operator<=>(const Range&) const = default;
};

std::vector<std::int64_t> read_counts(const json& entry, const char* key, const std::string& name) {
  const json& list = json_member(entry, key);
  const auto invalid = [&] {
    return Malformed(fmt::format("'{}' has no valid {}", printable(name), key));
  };
  if (!list.is_array() || list.size() > max_dimensions) throw invalid();
  std::vector<std::int64_t> counts;
  counts.reserve(list.size());
  for (const json& item : list) {
    const auto count = json_count(item);
    if (!count) throw invalid();
    counts.push_back(*count);
  }
  return counts;
}

/// Fills in the dtype and the shape, and returns where the bytes lie.
Range read_entry(const std::string& name, const json& entry, HostTensor& tensor) {
  const json& dtype = json_member(entry, "dtype");
  if (!dtype.is_string()) throw Malformed(fmt::format("'{}' has no dtype", printable(name)));
  tensor.dtype = dtype.get<std::string>();
  if (element_bits(tensor.dtype) == 0) {
    throw Malformed(
        fmt::format("'{}' has the unknown dtype '{}'", printable(name), printable(tensor.dtype)));
  }
  tensor.shape = read_counts(entry, "shape", name);
  const std::vector<std::int64_t> offsets = read_counts(entry, "data_offsets", name);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    throw Malformed(fmt::format("'{}' has no valid data_offsets", printable(name)));
  }
  const Range range{static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1]),
                    name};
  if (byte_count(tensor.dtype, tensor.shape) != range.end - range.begin) {
    throw Malformed(fmt::format("'{}' has {} bytes, which do not fit type {} and shape {}",
                                printable(name), range.end - range.begin, tensor.dtype,
                                describe_shape(tensor.shape)));
  }
  return range;
}

std::map<std::string, std::string> read_metadata(const json& object) {
  std::map<std::string, std::string> metadata;
  if (object.is_null()) return metadata;
  if (!object.is_object()) throw Malformed("its metadata is not an object");
  for (const auto& [key, value] : object.get_ref<const json::object_t&>()) {
    if (!value.is_string()) {
      throw Malformed(fmt::format("its metadata '{}' is not text", printable(key)));
    }
    metadata.emplace(key, value.get<std::string>());
  }
  return metadata;
}

void check_coverage(std::vector<Range> ranges, std::uint64_t data_size) {
  std::ranges::sort(ranges);
  std::uint64_t covered = 0;
  for (const Range& range : ranges) {
    if (range.begin != covered) {
      throw Malformed(fmt::format("'{}' {} the data before it", printable(range.name),
                                  range.begin < covered ? "overlaps" : "leaves a gap after"));
    }
    covered = range.end;
  }
  if (covered > data_size) {
    throw Malformed(
        fmt::format("it is cut short: {} of {} bytes of data are there", data_size, covered));
  }
  if (covered < data_size) {
    throw Malformed(fmt::format("{} bytes follow the last tensor", data_size - covered));
  }
}

TensorFile decode(const std::shared_ptr<const std::string>& bytes) {
  ByteReader reader(*bytes, "its header");
  const std::uint64_t header_size = reader.number(8);
  if (header_size > max_header_bytes) {
    throw Malformed(fmt::format("its header claims {} bytes, past the limit of {}", header_size,
                                max_header_bytes));
  }
  const std::string_view text = reader.take(header_size);
  if (!text.starts_with('{')) throw Malformed("its header does not start with '{'");
  const json header = parse_json_object(text, "its header");
  const std::string_view data = reader.take(reader.left());

  TensorFile file;
  std::vector<Range> ranges;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == metadata_key) {
      file.metadata = read_metadata(entry);
      continue;
    }
    HostTensor& tensor = file.tensors[name];
    const Range range = ranges.emplace_back(read_entry(name, entry, tensor));
    if (range.end <= data.size()) tensor.bytes = data.substr(range.begin, range.end - range.begin);
    tensor.owner = bytes;
  }
  check_coverage(std::move(ranges), data.size());
  return file;
}

}  // namespace

void stream_safetensors(const TensorFile& file, const ByteSink& sink) {
  check_tensors(file.tensors);
  if (file.tensors.contains(metadata_key)) {
    throw UsageError(fmt::format("safetensors reserves the name {}", metadata_key),
                     "rename the tensor");
  }
  // Widest first, as the reference writer has it, so that every tensor is aligned.
  std::vector<const HostTensors::value_type*> order;
  order.reserve(file.tensors.size());
  for (const auto& entry : file.tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater{},
                           [](const auto* entry) { return element_bits(entry->second.dtype); });

  json header = json::object();
  if (!file.metadata.empty()) header[metadata_key] = file.metadata;
  std::uint64_t offset = 0;
  for (const auto* entry : order) {
    const HostTensor& tensor = entry->second;
    header[entry->first] = {{"dtype", tensor.dtype},
                            {"shape", tensor.shape},
                            {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > max_header_bytes) {
    throw UsageError(fmt::format("the names and metadata take {} bytes, past safetensors' {}",
                                 text.size(), max_header_bytes),
                     "keep large values in tensors, not in metadata");
  }
  std::string length;
  append_number(length, text.size(), 8);
  sink(length);
  sink(text);
  for (const auto* entry : order) sink(entry->second.bytes);
}

std::string encode_safetensors(const TensorFile& file) {
  std::size_t data_size = 0;
  for (const auto& [name, tensor] : file.tensors) data_size += tensor.bytes.size();
  std::string bytes;
  int pieces = 0;
  stream_safetensors(file, [&](std::string_view piece) {
    bytes += piece;
    if (++pieces == 2) bytes.reserve(bytes.size() + data_size);  // The header is complete.
  });
  return bytes;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the tensors share in owning it.
TensorFile decode_safetensors(std::shared_ptr<const std::string> bytes, const std::string& origin) {
  try {
    return decode(bytes);
  } catch (const Malformed& problem) {
    throw UsageError(fmt::format("{} is not a valid safetensors file: {}", origin, problem.what()),
                     "copy, download or save it again");
  }
}

std::map<std::string, std::string> read_safetensors_metadata(const Path& path) {
  const InputFile file(path);
  const std::string start = file.read(9);
  if (start.size() < 9 || start[8] != '{') return {};
  const std::uint64_t size = std::min(ByteReader(start, "it").number(8), max_header_bytes);
  const nlohmann::json header = parse_shallow_json(file.read(8 + size).substr(8));
  std::map<std::string, std::string> metadata;
  for (const auto& item : json_member(header, metadata_key).items()) {
    if (item.value().is_string()) metadata[item.key()] = item.value().get<std::string>();
  }
  return metadata;
}

void write_safetensors(const Path& path, const TensorFile& file,
                       const std::function<void()>& on_progress) {
  const auto report = [&](std::string_view /*chunk*/) {
    if (on_progress) on_progress();
  };
  replace_streamed(real_disk(), resolve_output(path),
                   [&](const ByteSink& sink) { stream_safetensors(file, sink); },
                   {.on_chunk = report});
}

std::string weights_sha256(const HostTensors& tensors) {
  Sha256 hash;
  for (const auto& [name, tensor] : tensors) hash.update(tensor.bytes);
  return hash.hex();
}

}  // namespace lockstep
