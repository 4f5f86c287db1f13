#include <png.h>

#include <new>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::image {
namespace {

/// libpng would find an eXIf chunk that follows the pixels only after decoding them.
Orientation png_orientation(std::string_view bytes) {
  for (std::size_t chunk = 8; chunk + 8 <= bytes.size();) {
    const std::size_t length = integer_at(bytes, chunk, 4, ByteOrder::kBig);
    if (bytes.substr(chunk + 4, 4) == "eXIf") {
      return Orientation::from_exif(bytes.substr(chunk + 8, length));
    }
    chunk += length + 12;
  }
  return {};
}

class Png {
 public:
  // Exceptions unwind through libpng, which holds nothing that its destroy function does not free.
  explicit Png(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, nullptr,
            [](png_structp, const char* message) { throw_undecodable("PNG", message); },
            [](png_structp, const char* /*warning*/) {})),
        info_(png_create_info_struct(png_)) {}
  Png(const Png&) = delete;
  Png& operator=(const Png&) = delete;
  ~Png() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Size read_size() {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, &unread_, [](png_structp png, png_bytep into, std::size_t count) {
      auto& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (count > unread.size()) throw_truncated("PNG");
      unread.remove_prefix(unread.copy(reinterpret_cast<char*>(into), count));
    });
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);             // Ours say more.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Skips metadata.
    png_read_info(png_, info_);
    return checked_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_));
  }

  Pixels decode(Size size) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Pixels pixels(size);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size.height; ++y) png_read_row(png_, pixels.at(0, y), nullptr);
    }
    png_read_end(png_, nullptr);
    return pixels;
  }

 private:
  std::string_view unread_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoder open_png(std::string_view bytes) {
  const auto png = std::make_shared<Png>(bytes);
  const Size size = png->read_size();
  return {{size, png_orientation(bytes)}, [png, size](Rect, int) { return png->decode(size); }};
}

}  // namespace lockstep::image
