#include "run/weights/zip.h"

#include <fmt/format.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::string_view local_signature = "PK\3\4";
constexpr std::string_view central_signature = "PK\1\2";
constexpr std::string_view end_signature = "PK\5\6";
constexpr std::string_view end64_signature = "PK\6\6";
constexpr std::string_view locator_signature = "PK\6\7";
constexpr std::size_t end_size = 22;
constexpr std::size_t locator_size = 20;
constexpr std::uint64_t zip64_tag = 1;
constexpr std::uint64_t zip64_version = 45;
constexpr std::uint64_t see_zip64 = 0xffffffff;
constexpr std::uint64_t method_deflate = 8;

void expect_signature(ByteReader& reader, std::string_view signature) {
  if (reader.take(4) != signature) throw Malformed("its ZIP structure is broken");
}

/// A reader just past the signature of the record at `offset`.
ByteReader record_at(std::string_view archive, std::uint64_t offset, std::string_view signature) {
  ByteReader reader(archive, "the archive");
  reader.take(offset);
  expect_signature(reader, signature);
  return reader;
}

struct CentralDirectory {
  std::uint64_t count = 0;
  std::uint64_t offset = 0;
};

CentralDirectory find_central_directory(std::string_view archive) {
  constexpr std::size_t max_comment = 0xffff;
  const std::size_t end = archive.size() < end_size
                              ? std::string_view::npos
                              : archive.rfind(end_signature, archive.size() - end_size);
  if (end == std::string_view::npos || archive.size() - end > end_size + max_comment) {
    throw Malformed("it is cut short, with no ZIP directory at its end");
  }
  const bool zip64 =
      end >= locator_size && archive.substr(end - locator_size).starts_with(locator_signature);
  ByteReader reader = record_at(archive, end, end_signature);
  if (zip64) {
    ByteReader locator = record_at(archive, end - locator_size, locator_signature);
    locator.take(4);
    reader = record_at(archive, locator.number(8), end64_signature);
  }
  reader.take(zip64 ? 28 : 6);
  CentralDirectory directory{.count = reader.number(zip64 ? 8 : 2)};
  reader.take(zip64 ? 8 : 4);
  directory.offset = reader.number(zip64 ? 8 : 4);
  return directory;
}

/// Replaces each number that did not fit its field with the one in the ZIP64 extra field.
void widen(std::string_view extra, std::initializer_list<std::uint64_t*> numbers) {
  ByteReader fields(extra, "a ZIP extra field");
  while (fields.left() >= 4) {
    const std::uint64_t tag = fields.number(2);
    ByteReader field(fields.take(fields.number(2)), "a ZIP64 field");
    if (tag != zip64_tag) continue;
    for (std::uint64_t* number : numbers) {
      if (*number == see_zip64) *number = field.number(8);
    }
    return;
  }
}

std::pair<std::string_view, ZipEntry> read_central_entry(ByteReader& reader,
                                                         std::string_view archive) {
  expect_signature(reader, central_signature);
  reader.take(4);  // Versions.
  const bool encrypted = (reader.number(2) & 1U) != 0;
  const std::uint64_t method = reader.number(2);
  reader.take(4);  // Time and date.
  ZipEntry entry{.crc32 = static_cast<std::uint32_t>(reader.number(4)),
                 .deflated = method == method_deflate};
  std::uint64_t stored_size = reader.number(4);
  entry.size = reader.number(4);
  const std::uint64_t name_size = reader.number(2);
  const std::uint64_t extra_size = reader.number(2);
  const std::uint64_t comment_size = reader.number(2);
  reader.take(8);  // Disk number and attributes.
  std::uint64_t offset = reader.number(4);
  const std::string_view name = reader.take(name_size);
  widen(reader.take(extra_size), {&entry.size, &stored_size, &offset});
  reader.take(comment_size);
  if (encrypted || (!entry.deflated && (method != 0 || stored_size != entry.size))) {
    throw Malformed(fmt::format("{} is encrypted, or packed in an unknown way", printable(name)));
  }

  ByteReader local = record_at(archive, offset, local_signature);
  local.take(22);
  const std::uint64_t local_name_size = local.number(2);
  local.take(local_name_size + local.number(2));
  entry.stored = local.take(stored_size);
  return {name, entry};
}

/// Appends (value, width) pairs.
void append_numbers(std::string& bytes,
                    std::initializer_list<std::pair<std::uint64_t, int>> numbers) {
  for (const auto& [value, width] : numbers) append_number(bytes, value, width);
}

}  // namespace

std::map<std::string_view, ZipEntry> list_zip(std::string_view archive) {
  const CentralDirectory directory = find_central_directory(archive);
  ByteReader reader(archive, "the ZIP directory");
  reader.take(directory.offset);
  std::map<std::string_view, ZipEntry> entries;
  for (std::uint64_t i = 0; i < directory.count; ++i) {
    const auto [place, is_new] = entries.insert(read_central_entry(reader, archive));
    if (!is_new) throw Malformed(fmt::format("it holds {} twice", printable(place->first)));
  }
  return entries;
}

std::string inflate_entry(const ZipEntry& entry) {
  constexpr std::size_t max_step = std::size_t{1} << 30U;  // zlib counts in 32 bits.
  std::string bytes(entry.size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const Bytef*>(entry.stored.data());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = static_cast<uInt>(std::min(entry.stored.size() - stream.total_in, max_step));
    stream.avail_out = static_cast<uInt>(std::min(bytes.size() - stream.total_out, max_step));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = status == Z_STREAM_END && stream.total_out == bytes.size();
  inflateEnd(&stream);
  if (!whole) throw Malformed("a compressed entry is broken");
  return bytes;
}

void ZipWriter::add(const std::string& name, std::string_view bytes) {
  constexpr std::uint64_t alignment = 64;
  constexpr std::uint64_t first_of_1980 = 0x21;
  constexpr std::uint64_t padding_tag = 0x4246;  // "FB", as PyTorch has it.
  std::string shared;                            // The fields that both headers have.
  append_numbers(shared, {{zip64_version, 2},
                          {0, 6},  // Flags, method and time.
                          {first_of_1980, 2},
                          {crc32_of(bytes), 4},
                          {see_zip64, 4},
                          {see_zip64, 4},
                          {name.size(), 2}});

  constexpr std::uint64_t fixed_size = 30;
  constexpr std::uint64_t unpadded_extra = 24;
  const std::uint64_t data_start = offset_ + fixed_size + name.size() + unpadded_extra;
  const std::uint64_t padding = (alignment - (data_start % alignment)) % alignment;
  std::string local = std::string(local_signature) + shared;
  append_number(local, unpadded_extra + padding, 2);
  local += name;
  append_numbers(local, {{zip64_tag, 2}, {16, 2}, {bytes.size(), 8}, {bytes.size(), 8}});
  append_numbers(local, {{padding_tag, 2}, {padding, 2}});
  local.append(padding, 'Z');

  directory_ += central_signature;
  append_number(directory_, zip64_version, 2);
  directory_ += shared;
  // The extra field's size; no comment, disk number or attributes; the offset.
  append_numbers(directory_, {{28, 2}, {0, 2}, {0, 8}, {see_zip64, 4}});
  directory_ += name;
  append_numbers(directory_,
                 {{zip64_tag, 2}, {24, 2}, {bytes.size(), 8}, {bytes.size(), 8}, {offset_, 8}});

  sink_(local);
  sink_(bytes);
  offset_ += local.size() + bytes.size();
  ++count_;
}

void ZipWriter::finish() {
  const std::uint64_t size = directory_.size();
  std::string end(end64_signature);
  append_numbers(end, {{44, 8}, {zip64_version, 2}, {zip64_version, 2}, {0, 8}});
  append_numbers(end, {{count_, 8}, {count_, 8}, {size, 8}, {offset_, 8}});
  end += locator_signature;
  append_numbers(end, {{0, 4}, {offset_ + size, 8}, {1, 4}});
  end += end_signature;
  const std::uint64_t short_count = std::min<std::uint64_t>(count_, 0xffff);
  append_numbers(end, {{0, 4}, {short_count, 2}, {short_count, 2}});
  append_numbers(end, {{std::min(size, see_zip64), 4}, {std::min(offset_, see_zip64), 4}, {0, 2}});
  sink_(directory_);
  sink_(end);
}

}  // namespace lockstep
