// clang-format off: each of these needs the one before it.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <vector>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

constexpr int kMetadataMarker = JPEG_APP0 + 1;

// Exceptions unwind through libjpeg, which holds nothing that jpeg_destroy does not free.
[[noreturn]] void fail(j_common_ptr info) {
  if (info->err->msg_code == JWRN_JPEG_EOF) throw_truncated("JPEG");
  std::array<char, JMSG_LENGTH_MAX> message{};
  info->err->format_message(info, message.data());
  throw_undecodable("JPEG", message.data());
}

/// After these warnings libjpeg would make pixels up. The others are harmless, and common.
void fail_if_pixels_are_lost(j_common_ptr info, int /*level*/) {
  const int code = info->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC) {
    fail(info);
  }
}

/// CMYK JPEGs hold each ink inverted, as Photoshop writes them.
void inks_to_rgb(const std::vector<std::uint8_t>& inks, std::uint8_t* rgb) {
  for (std::size_t i = 0; i < inks.size(); i += 4) {
    for (std::size_t ink = 0; ink < 3; ++ink) *rgb++ = (inks[i + ink] * inks[i + 3] + 127) / 255;
  }
}

class Jpeg {
 public:
  Jpeg() {
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = fail_if_pixels_are_lost;
    jpeg_create_decompress(&info_);
  }
  Jpeg(const Jpeg&) = delete;
  Jpeg& operator=(const Jpeg&) = delete;
  ~Jpeg() { jpeg_destroy_decompress(&info_); }

  Header read_header(std::string_view bytes) {
    jpeg_mem_src(&info_, unsigned_data(bytes), bytes.size());
    jpeg_save_markers(&info_, kMetadataMarker, 0xffff);
    jpeg_read_header(&info_, TRUE);
    const Size size = checked_size(info_.image_width, info_.image_height);
    if (info_.progressive_mode == FALSE && info_.Ss != 0 && info_.Se == 0) {
      throw_undecodable("JPEG", "the lossless kind is not supported");
    }
    // Decoding stops at the last row wanted, so it may never notice that the end is missing.
    const std::string_view scans = bytes.substr(bytes.size() - info_.src->bytes_in_buffer);
    if (scans.rfind("\xff\xd9") == std::string_view::npos) throw_truncated("JPEG");
    return {.size = size, .orientation = orientation(), .max_reduction = 8};
  }

  Pixels decode(Rect area, int reduction) {
    const bool has_inks = info_.num_components == 4;
    info_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    info_.scale_num = 1;
    info_.scale_denom = reduction;
    info_.do_block_smoothing = FALSE;  // It would depend on the area.
    jpeg_start_decompress(&info_);

    // Colour is interpolated between neighbours, which the outermost columns decoded lack.
    constexpr int kMargin = 2;
    JDIMENSION left = std::max(area.x - kMargin, 0);
    JDIMENSION width =
        std::min<JDIMENSION>(area.x + area.width + kMargin, info_.output_width) - left;
    jpeg_crop_scanline(&info_, &left, &width);
    if (area.y > 0) jpeg_skip_scanlines(&info_, area.y);

    Pixels pixels(Rect{static_cast<int>(left), area.y, static_cast<int>(width), area.height});
    std::vector<std::uint8_t> inks(has_inks ? 4 * width : 0);
    for (int y = area.y; y < area.y + area.height; ++y) {
      std::uint8_t* rgb = pixels.at(pixels.area().x, y);
      JSAMPROW row = has_inks ? inks.data() : rgb;
      if (jpeg_read_scanlines(&info_, &row, 1) != 1) throw_truncated("JPEG");
      inks_to_rgb(inks, rgb);
    }
    return pixels;
  }

 private:
  [[nodiscard]] Orientation orientation() const {
    std::string_view exif;
    std::string_view xmp;
    for (auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (exif.empty() && data.starts_with("Exif")) exif = data;
      if (data.starts_with("http://ns.adobe.com/xap/1.0/")) xmp = data;
    }
    return Orientation::from_metadata(exif, xmp);
  }

  jpeg_error_mgr errors_{};
  jpeg_decompress_struct info_{};
};

}  // namespace

Decoder open_jpeg(std::string_view bytes) {
  const auto jpeg = std::make_shared<Jpeg>();
  return {jpeg->read_header(bytes),
          [jpeg](Rect area, int reduction) { return jpeg->decode(area, reduction); }};
}

}  // namespace lockstep::vision
