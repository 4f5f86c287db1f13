#include <dlfcn.h>
#include <fmt/format.h>
#include <libheif/heif.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

/// libheif 1.13 or later. It is opened at run time, not linked, so that lockstep starts without it
/// and no package carries it: its codecs come with patents and the GPL.
struct Libheif {
  /// Throws BadImage, naming the package.
  static const Libheif& get() {
    static const Libheif library;
    return library;
  }

  static void* require(void* found) {
    if (found != nullptr) return found;
    throw BadImage(fmt::format(
        "reading HEIC and AVIF needs libheif 1.13 or later; install libheif1 (apt) or libheif "
        "(dnf, conda) on every node ({})",
        ::dlerror()));
  }

  void* handle = require(::dlopen("libheif.so.1", RTLD_NOW | RTLD_LOCAL));

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define LOCKSTEP_HEIF_FUNCTION(name) \
  decltype(&heif_##name) name =      \
      reinterpret_cast<decltype(&heif_##name)>(require(::dlsym(handle, "heif_" #name)))
  LOCKSTEP_HEIF_FUNCTION(init);
  LOCKSTEP_HEIF_FUNCTION(context_alloc);
  LOCKSTEP_HEIF_FUNCTION(context_free);
  LOCKSTEP_HEIF_FUNCTION(context_get_primary_image_handle);
  LOCKSTEP_HEIF_FUNCTION(context_read_from_memory_without_copy);
  LOCKSTEP_HEIF_FUNCTION(context_set_max_decoding_threads);
  LOCKSTEP_HEIF_FUNCTION(decode_image);
  LOCKSTEP_HEIF_FUNCTION(decoding_options_alloc);
  LOCKSTEP_HEIF_FUNCTION(decoding_options_free);
  LOCKSTEP_HEIF_FUNCTION(image_get_bits_per_pixel_range);
  LOCKSTEP_HEIF_FUNCTION(image_get_height);
  LOCKSTEP_HEIF_FUNCTION(image_get_plane_readonly);
  LOCKSTEP_HEIF_FUNCTION(image_get_width);
  LOCKSTEP_HEIF_FUNCTION(image_handle_get_height);
  LOCKSTEP_HEIF_FUNCTION(image_handle_get_luma_bits_per_pixel);
  LOCKSTEP_HEIF_FUNCTION(image_handle_get_width);
  LOCKSTEP_HEIF_FUNCTION(image_handle_has_alpha_channel);
  LOCKSTEP_HEIF_FUNCTION(image_handle_is_premultiplied_alpha);
  LOCKSTEP_HEIF_FUNCTION(image_handle_release);
  LOCKSTEP_HEIF_FUNCTION(image_release);
  // NOLINTEND(bugprone-macro-parentheses)
#undef LOCKSTEP_HEIF_FUNCTION

 private:
  // A plug-in that fails to load matters only to a file that needs it, which then says so.
  Libheif() { std::ignore = init(nullptr); }
};

/// The primary image of a HEIC or AVIF file in memory. libheif turns it upright, by the file's own
/// boxes; its EXIF block only repeats them.
class Heif {
 public:
  explicit Heif(std::string_view bytes)
      : format_(bytes.substr(8).starts_with("avi") ? "AVIF" : "HEIC") {
    lib_.context_set_max_decoding_threads(context_.get(), 0);  // The loader has its own threads.
    check(lib_.context_read_from_memory_without_copy(context_.get(), bytes.data(), bytes.size(),
                                                     nullptr));
    heif_image_handle* primary = nullptr;
    check(lib_.context_get_primary_image_handle(context_.get(), &primary));
    primary_.reset(primary);
    size_ =
        checked_size(lib_.image_handle_get_width(primary), lib_.image_handle_get_height(primary));
    bits_ = lib_.image_handle_get_luma_bits_per_pixel(primary);
    if (bits_ < 1 || bits_ > 16) throw_undecodable(format_, "its depth is unknown");
    has_alpha_ = lib_.image_handle_has_alpha_channel(primary) != 0;
    premultiplied_ = has_alpha_ && lib_.image_handle_is_premultiplied_alpha(primary) != 0;
  }

  [[nodiscard]] Header header() const {
    if (bits_ <= 8) return {size_};
    return {.size = size_, .depth = Depth{3, full_scale_of(bits_)}};
  }

  [[nodiscard]] Pixels decode() const {
    const Rows rows =
        decode_as(has_alpha_ ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB);
    Pixels pixels(size_);
    for (int y = 0; y < size_.height; ++y) {
      const std::uint8_t* from = rows.at(y);
      std::uint8_t* rgb = pixels.at(0, y);
      for (int x = 0; x < size_.width; ++x, from += has_alpha_ ? 4 : 3) {
        for (int i = 0; i < 3; ++i)
          *rgb++ = premultiplied_ ? without_alpha(from[i], from[3]) : from[i];
      }
    }
    return pixels;
  }

  [[nodiscard]] DeepPixels decode_deep() const {
    const Rows rows = decode_as(has_alpha_ ? heif_chroma_interleaved_RRGGBBAA_LE
                                           : heif_chroma_interleaved_RRGGBB_LE);
    const std::size_t pixel_bytes = has_alpha_ ? 8 : 6;
    DeepPixels pixels(size_, 3);
    for (int y = 0; y < size_.height; ++y) {
      float* rgb = pixels.at(0, y);
      for (int x = 0; x < size_.width; ++x) {
        std::array<std::uint16_t, 4> from{};
        std::memcpy(from.data(), rows.at(y) + x * pixel_bytes, pixel_bytes);
        for (int i = 0; i < 3; ++i) {
          const float value = from[i];
          *rgb++ = premultiplied_ ? without_alpha(value, from[3], full_scale_of(bits_)) : value;
        }
      }
    }
    return pixels;
  }

 private:
  struct Rows {
    std::shared_ptr<heif_image> image;
    const std::uint8_t* first = nullptr;
    int stride = 0;
    [[nodiscard]] const std::uint8_t* at(std::ptrdiff_t y) const { return first + y * stride; }
  };

  [[nodiscard]] Rows decode_as(heif_chroma layout) const {
    const std::shared_ptr<heif_decoding_options> options(lib_.decoding_options_alloc(),
                                                         lib_.decoding_options_free);
    options->strict_decoding = 1;  // Otherwise a damaged tile is left blank.
    heif_image* image = nullptr;
    check(lib_.decode_image(primary_.get(), &image, heif_colorspace_RGB, layout, options.get()));
    Rows rows{{image, lib_.image_release}};
    rows.first = lib_.image_get_plane_readonly(image, heif_channel_interleaved, &rows.stride);
    const Size size{lib_.image_get_width(image, heif_channel_interleaved),
                    lib_.image_get_height(image, heif_channel_interleaved)};
    const int bits = lib_.image_get_bits_per_pixel_range(image, heif_channel_interleaved);
    if (rows.first == nullptr || size != size_ || bits != std::max(bits_, 8)) {
      throw_undecodable(format_, "its pixels are not as its header says");
    }
    return rows;
  }

  void check(const heif_error& error) const {
    if (error.code == heif_error_Ok) return;
    if (error.subcode == heif_suberror_End_of_data) throw_truncated(format_);
    constexpr int kPluginError = 11;  // Older headers have no name for it.
    if (error.subcode == heif_suberror_Unsupported_codec ||
        static_cast<int>(error.code) == kPluginError) {
      throw BadImage(fmt::format("this libheif has no decoder for {}; install {} on every node",
                                 format_,
                                 format_ == "AVIF" ? "libheif-plugin-dav1d (apt)"
                                                   : "libheif-plugin-libde265 (apt) or "
                                                     "libheif-freeworld (dnf)"));
    }
    throw_undecodable(format_, trim(error.message));
  }

  const Libheif& lib_ = Libheif::get();
  std::string_view format_;
  std::unique_ptr<heif_context, decltype(&heif_context_free)> context_{lib_.context_alloc(),
                                                                       lib_.context_free};
  std::unique_ptr<heif_image_handle, decltype(&heif_image_handle_release)> primary_{
      nullptr, lib_.image_handle_release};
  Size size_;
  int bits_ = 0;
  bool has_alpha_ = false;
  bool premultiplied_ = false;
};

}  // namespace

Decoder open_heif(std::string_view bytes) {
  const auto heif = std::make_shared<const Heif>(bytes);
  return {heif->header(), [heif](Rect, int) { return heif->decode(); },
          [heif] { return heif->decode_deep(); }};
}

}  // namespace lockstep::vision
