#include <png.h>

#include <algorithm>
#include <new>

#include "vision/images/codecs/formats.h"
#include "vision/images/codecs/png_metadata.h"

namespace lockstep::vision {
namespace {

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

  [[nodiscard]] std::optional<Depth> depth() const {
    if (png_get_bit_depth(png_, info_) <= 8) return std::nullopt;
    return Depth{channels(), full_scale_of(16), /*has_8_bit_form=*/true};
  }

  Pixels decode(Size size) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    Pixels pixels(size);
    read_rows(pixels.at(0, 0), pixels.stride(), size.height);
    return pixels;
  }

  DeepPixels decode_deep(Size size) {
    DeepPixels pixels(size, channels());
    const std::span<float> values = pixels.values();
    const auto stored = std::make_unique_for_overwrite<std::uint16_t[]>(values.size());
    png_set_swap(png_);  // To this machine's byte order.
    read_rows(reinterpret_cast<png_bytep>(stored.get()), 2 * pixels.stride(), size.height);
    std::copy_n(stored.get(), values.size(), values.begin());
    return pixels;
  }

 private:
  [[nodiscard]] int channels() const {
    return (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1;
  }

  void read_rows(png_bytep first, std::ptrdiff_t stride, int height) {
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < height; ++y) png_read_row(png_, first + y * stride, nullptr);
    }
    png_read_end(png_, nullptr);
  }

  std::string_view unread_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoder open_png(std::string_view bytes) {
  const auto png = std::make_shared<Png>(bytes);
  const Size size = png->read_size();
  return {{.size = size, .orientation = png_orientation(bytes), .depth = png->depth()},
          [png, size](Rect, int) { return png->decode(size); },
          [png, size] { return png->decode_deep(size); }};
}

}  // namespace lockstep::vision
