#include "run/loggers/event_file.h"

#include <array>
#include <bit>
#include <cmath>

#include "run/files/csv.h"

// The few protocol buffers here are written by hand: linking libprotobuf would clash with the copy
// inside LibTorch. Field numbers are those of TensorBoard's event.proto and summary.proto.
namespace lockstep::tensorboard {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kHparamsTag = "_hparams_/session_start_info";
constexpr std::size_t kHeaderBytes = 12;
constexpr std::size_t kFooterBytes = 4;

enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

constexpr auto kCrcTable = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    std::uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
    table[byte] = crc;
  }
  return table;
}();

template <typename Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

template <typename Number>
Number from_raw(std::string_view bytes) {
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string key(unsigned field, Wire wire) { return varint((field << 3U) | wire); }
std::string integer(unsigned field, std::int64_t n) { return key(field, kVarint) + varint(n); }
std::string real(unsigned field, double x) { return key(field, kFixed64) + raw(x); }
std::string single(unsigned field, float x) { return key(field, kFixed32) + raw(x); }
std::string nested(unsigned field, std::string_view bytes) {
  return (key(field, kBytes) + varint(bytes.size())).append(bytes);
}
std::string text(unsigned field, std::string_view any) { return nested(field, csv::readable(any)); }

std::string record(double time, std::int64_t step, const std::string& content) {
  const std::string event = real(1, time) + integer(2, step) + content;
  const std::string size = raw<std::uint64_t>(event.size());
  return size + raw(masked_crc(size)) + event + raw(masked_crc(event));
}

/// As a google.protobuf.Value.
std::string any_value(const Hyperparameters::mapped_type& value) {
  if (const auto* words = std::get_if<std::string>(&value)) return text(3, *words);
  if (const auto* truth = std::get_if<bool>(&value)) return integer(4, *truth ? 1 : 0);
  if (const auto* number = std::get_if<double>(&value)) return real(2, *number);
  const std::int64_t whole = std::get<std::int64_t>(value);
  const bool is_exact = std::abs(static_cast<double>(whole)) < 0x1p53;  // A seed may not be.
  return is_exact ? real(2, static_cast<double>(whole)) : text(3, std::to_string(whole));
}

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return number;
}

struct Field {
  std::uint64_t number = 0;
  std::uint64_t integer = 0;
  std::string_view bytes{};
};

Field take_field(std::string_view& message) {
  const std::uint64_t head = take_varint(message);
  const std::uint64_t wire = head & 7U;
  if (wire == kVarint) return {.number = head >> 3U, .integer = take_varint(message)};
  const std::uint64_t fixed = wire == kFixed64 ? 8 : 4;
  const std::uint64_t size = wire == kBytes ? take_varint(message) : fixed;
  const Field field{.number = head >> 3U, .bytes = message.substr(0, size)};
  message.remove_prefix(field.bytes.size());
  return field;
}

void read_summary(std::string_view summary, Record& into) {
  while (!summary.empty()) {
    std::string_view value = take_field(summary).bytes;
    const std::string_view tag = take_field(value).bytes;
    if (const Field content = take_field(value); content.number == 2) {
      into.scalars.emplace(tag, from_raw<float>(content.bytes));
    } else if (tag == kHparamsTag) {
      into.has_hparams = true;
    } else {
      into.has_media = true;
    }
  }
}

}  // namespace

std::uint32_t masked_crc(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kCrcTable[(crc ^ byte) & 0xFFU] ^ (crc >> 8U);
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

std::string version_record(double time) { return record(time, 0, text(3, "brain.Event:2")); }

std::string start_record(double time, std::int64_t step) {
  return record(time, step, nested(7, integer(1, 1)));
}

std::string scalars_record(double time, std::int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) summary += nested(1, text(1, tag) + single(2, value));
  return record(time, step, nested(5, summary));
}

std::string image_record(double time, std::int64_t step, const std::string& tag,
                         std::string_view png,
                         std::pair<std::int64_t, std::int64_t> height_and_width) {
  const std::string image =
      integer(1, height_and_width.first) + integer(2, height_and_width.second) + nested(4, png);
  return record(time, step, nested(5, nested(1, text(1, tag) + nested(4, image))));
}

// As PyTorch writes it: a tensor of one string, under a tag that no scalar or image has.
std::string text_record(double time, std::int64_t step, const std::string& tag,
                        std::string_view words) {
  const std::string tensor = integer(1, 7) + nested(2, nested(2, integer(1, 1))) + text(8, words);
  const std::string value =
      text(1, tag + "/text_summary") + nested(8, tensor) + nested(9, nested(1, text(1, "text")));
  return record(time, step, nested(5, nested(1, value)));
}

std::string hparams_record(double time, std::int64_t step, const Hyperparameters& values) {
  std::string session;
  for (const auto& [name, value] : values) {
    session += nested(1, text(1, name) + nested(2, any_value(value)));
  }
  const std::string plugin = text(1, "hparams") + nested(2, nested(3, session + real(5, time)));
  const std::string zero_tensor = integer(1, 1) + nested(2, "") + single(5, 0);
  const std::string value =
      text(1, kHparamsTag) + nested(8, zero_tensor) + nested(9, nested(1, plugin));
  return record(time, step, nested(5, nested(1, value)));
}

std::optional<Record> take_record(std::string_view& bytes) {
  if (bytes.size() < kHeaderBytes + kFooterBytes) return std::nullopt;
  const auto size = from_raw<std::uint64_t>(bytes);
  if (from_raw<std::uint32_t>(bytes.substr(8)) != masked_crc(bytes.substr(0, 8)) ||
      size > bytes.size() - kHeaderBytes - kFooterBytes) {
    return std::nullopt;
  }
  std::string_view event = bytes.substr(kHeaderBytes, size);
  if (from_raw<std::uint32_t>(bytes.substr(kHeaderBytes + size)) != masked_crc(event)) {
    return std::nullopt;
  }
  Record taken{.bytes = bytes.substr(0, kHeaderBytes + size + kFooterBytes)};
  bytes.remove_prefix(taken.bytes.size());
  while (!event.empty()) {
    const Field field = take_field(event);
    if (field.number == 2) taken.step = static_cast<std::int64_t>(field.integer);
    if (field.number == 5) read_summary(field.bytes, taken);
  }
  return taken;
}

}  // namespace lockstep::tensorboard
