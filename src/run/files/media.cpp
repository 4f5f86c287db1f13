#include "run/files/media.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/text.h"
#include "base/utf8.h"
#include "run/files/layout.h"
#include "run/io/bytes.h"

namespace lockstep {
namespace {

constexpr std::size_t kLongestMediaName = 80;  // A byte may take three, and a file's name has 255.
constexpr std::string_view kMediaPrefix = "step-";
constexpr char kEscape = '+';

/// A slash makes a folder. Servers and shells leave what remains alone.
std::string folder_of_media(const std::string& name) {
  std::string folder;
  for (const unsigned char letter : name) {
    const bool is_plain = (letter < 0x80 && std::isalnum(letter) != 0) || letter == '_' ||
                          letter == '-' || letter == '/';
    folder += is_plain ? std::string(1, static_cast<char>(letter))
                       : fmt::format("{}{:02X}", kEscape, letter);
  }
  return folder;
}

std::string name_of_media(std::string_view folder) {
  std::string name;
  for (std::size_t at = 0; at < folder.size(); ++at) {
    auto letter = static_cast<unsigned char>(folder[at]);
    if (letter == kEscape && at + 2 < folder.size()) {
      std::from_chars(&folder[at + 1], &folder[at + 2] + 1, letter, 16);
      at += 2;
    }
    name += static_cast<char>(letter);
  }
  return name;
}

std::string file_of_media(std::int64_t step, bool is_image) {
  return fmt::format("{}{:09}.{}", kMediaPrefix, step, is_image ? "png" : "txt");
}

std::string big_endian(std::uint64_t number) {
  std::string bytes;
  for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string png_chunk(const std::string& type, const std::string& content) {
  return big_endian(content.size()) + type + content + big_endian(crc32_of(type + content));
}

}  // namespace

LoggedMedia write_media(const Path& run_dir, LoggedMedia media, std::string_view bytes) {
  const std::string& name = media.name;
  if (name.empty() || name.size() > kLongestMediaName ||
      std::ranges::count(split(name, '/'), "") > 0) {
    throw UsageError(
        fmt::format("'{}' cannot name an image or a text", printable(std::string_view(name))),
        fmt::format("give 1 to {} bytes, with slashes only between words", kLongestMediaName));
  }
  const Path folder = run_dir / run_file::kMedia / folder_of_media(name);
  make_directories(folder);
  media.file = folder / file_of_media(media.step, media.is_image);
  replace_file(media.file, bytes);
  return media;
}

std::vector<LoggedMedia> list_media(const Path& run_dir) {
  const Path root = run_dir / run_file::kMedia;
  std::vector<LoggedMedia> all;
  std::error_code unreadable;
  for (std::filesystem::recursive_directory_iterator entry(root, unreadable), end; entry != end;
       entry.increment(unreadable)) {
    const Path& file = entry->path();
    const std::string stem = file.stem();
    if (entry.depth() == 0 || !stem.starts_with(kMediaPrefix) ||
        !is_regular_file(symlink_status(file, unreadable)))
      continue;
    const LoggedMedia one{
        .name = name_of_media(file.parent_path().lexically_relative(root).string()),
        .step = parse_int(stem.substr(kMediaPrefix.size())).value_or(0),
        .is_image = file.extension() == ".png",
        .file = file};
    if (file.filename() == file_of_media(one.step, one.is_image)) all.push_back(one);
  }
  std::ranges::sort(
      all, {}, [](const LoggedMedia& one) { return std::tie(one.name, one.step, one.is_image); });
  return all;
}

void drop_media(const Path& run_dir, std::int64_t first_step) {
  for (const LoggedMedia& one : list_media(run_dir)) {
    if (one.step >= first_step) remove(one.file);
  }
}

std::string encode_png(std::string_view pixels, std::int64_t height, std::int64_t width) {
  const std::size_t row = pixels.size() / height;
  const std::size_t channels = row / width;
  std::string rows;
  for (std::size_t at = 0; at < pixels.size(); at += row) {
    rows += '\0';  // No filter.
    rows += pixels.substr(at, row);
  }
  uLongf size = ::compressBound(rows.size());
  std::string packed(size, '\0');
  if (::compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
                  reinterpret_cast<const Bytef*>(rows.data()), rows.size(), Z_BEST_SPEED) != Z_OK) {
    throw std::bad_alloc();
  }
  packed.resize(size);
  const auto colour_type = static_cast<char>(channels == 1 ? 0 : channels == 3 ? 2 : 6);
  const std::string header =
      big_endian(width) + big_endian(height) + '\x08' + colour_type + std::string(3, '\0');
  return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", header) + png_chunk("IDAT", packed) +
         png_chunk("IEND", "");
}

std::pair<std::int64_t, std::int64_t> size_of_png(std::string_view png) {
  const auto number = [&](std::size_t at) {
    std::int64_t value = 0;
    for (const unsigned char byte : png.substr(at, 4)) value = value * 256 + byte;
    return value;
  };
  return {number(20), number(16)};
}

}  // namespace lockstep
