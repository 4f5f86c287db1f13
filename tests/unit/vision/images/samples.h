#pragma once
// clang-format off: jpeglib.h needs FILE.
#include <cstdio>
#include <jpeglib.h>
// clang-format on
#include <gmock/gmock.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "base/hash.h"
#include "vision/images/pixels.h"
#include "vision/listing/listing.h"

namespace lockstep::vision {

struct JpegKind {
  int across = 2;  ///< Brightness samples to one of colour.
  int down = 2;
  bool progressive = false;
  int orientation = 1;
};

/// Gradients under noise, so that no two neighbours are alike.
inline std::string sample_jpeg(Size size, const JpegKind& kind = {}) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* buffer = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&info, &buffer, &length);
  info.image_width = size.width;
  info.image_height = size.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  info.comp_info[0].h_samp_factor = kind.across;
  info.comp_info[0].v_samp_factor = kind.down;
  if (kind.progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  std::string exif("Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0?\0\0\0\0\0\0", 32);
  exif[25] = static_cast<char>(kind.orientation);
  jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()),
                    exif.size());
  std::vector<JSAMPLE> row(3 * size.width);
  for (int y = 0; y < size.height; ++y) {
    for (int i = 0; i < 3 * size.width; ++i)
      row[i] = i * (i % 3) / 2 + y + mix_bits(y << 16 | i) % 90;
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&info, &rows, 1);
  }
  jpeg_finish_compress(&info);
  std::string bytes(reinterpret_cast<const char*>(buffer), length);
  jpeg_destroy_compress(&info);
  std::free(buffer);
  return bytes;
}

/// One row of 16-bit values.
inline std::string deep_pgm(const std::vector<int>& values) {
  std::string bytes = "P5 " + std::to_string(values.size()) + " 1 65535 ";
  for (const int value : values) bytes += {static_cast<char>(value >> 8), static_cast<char>(value)};
  return bytes;
}

inline std::vector<int> values_in(const Pixels& pixels, Rect area) {
  std::vector<int> values;
  for (int y = area.y; y < area.y + area.height; ++y) {
    values.insert(values.end(), pixels.at(area.x, y), pixels.at(area.x, y) + 3 * area.width);
  }
  return values;
}

/// Each file as "LABEL NAME".
inline std::vector<std::string> rows_of(const Listing& listing) {
  std::vector<std::string> rows;
  rows.reserve(listing.size());
  for (std::int64_t i = 0; i < listing.size(); ++i) {
    rows.push_back(std::to_string(listing.label(i)) + ' ' + std::string(listing.name(i)));
  }
  return rows;
}

inline auto seeded_uniform(std::uint64_t seed) {
  return [state = mix_bits(seed + 1)]() mutable {
    return static_cast<double>(mix_bits(++state) >> 11U) * 0x1p-53;
  };
}

template <typename Exception, typename... Parts>
auto throws_saying(const Parts&... parts) {
  return ::testing::ThrowsMessage<Exception>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace lockstep::vision
