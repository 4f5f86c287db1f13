#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <vector>

#include "vision/images/codecs/formats.h"
#include "vision/images/codecs/tiff_values.h"

namespace lockstep::vision {
namespace {

/// The first page of a TIFF file in memory.
class Tiff {
 public:
  explicit Tiff(std::string_view bytes) : bytes_(bytes) {
    TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, 8 * kMaxPixels);
    TIFFOpenOptionsSetErrorHandlerExtR(options, note_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options, [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "image", "r", this, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return of(self).bytes_.size(); }, nullptr, nullptr,
        options));
    TIFFOpenOptionsFree(options);
    if (!tiff_) fail();
  }
  Tiff(const Tiff&) = delete;
  Tiff& operator=(const Tiff&) = delete;

  [[nodiscard]] Header header() const {
    Header header{checked_size(field<std::uint32_t>(TIFFTAG_IMAGEWIDTH),
                               field<std::uint32_t>(TIFFTAG_IMAGELENGTH)),
                  orientation()};
    if (const TiffLayout layout(tiff_.get()); layout.is_deep()) {
      const bool plain = layout.bits == 16 && layout.format == SAMPLEFORMAT_UINT;
      header.depth = {layout.colours, layout.full_scale(), plain && !layout.premultiplied};
    }
    return header;
  }

  DeepPixels decode_deep(Size size) {
    error_.clear();
    std::optional<DeepPixels> pixels = read_tiff_values(tiff_.get(), TiffLayout(tiff_.get()), size);
    if (!pixels || !error_.empty()) fail();
    return std::move(*pixels);
  }

  Pixels decode(Size size) {
    const bool premultiplied = TiffLayout(tiff_.get()).premultiplied;
    keep_colour_under_alpha();
    const std::size_t count = static_cast<std::size_t>(size.width) * size.height;
    const auto packed = std::make_unique_for_overwrite<std::uint32_t[]>(count);
    error_.clear();
    // Asking for the file's own orientation leaves the rows as they are stored.
    const int done = TIFFReadRGBAImageOriented(tiff_.get(), size.width, size.height, packed.get(),
                                               field<std::uint16_t>(TIFFTAG_ORIENTATION), 1);
    if (done == 0 || !error_.empty()) fail();
    Pixels pixels(size);
    std::uint8_t* rgb = pixels.at(0, 0);
    for (std::size_t i = 0; i < count; ++i) {
      for (const unsigned value : {TIFFGetR(packed[i]), TIFFGetG(packed[i]), TIFFGetB(packed[i])}) {
        *rgb++ = premultiplied ? without_alpha(value, TIFFGetA(packed[i])) : value;
      }
    }
    return pixels;
  }

 private:
  static Tiff& of(void* self) { return *static_cast<Tiff*>(self); }

  static tmsize_t read(thandle_t self, void* into, tmsize_t wanted) {
    Tiff& tiff = of(self);
    const std::size_t from = std::min<toff_t>(tiff.position_, tiff.bytes_.size());
    const auto count =
        static_cast<tmsize_t>(tiff.bytes_.copy(static_cast<char*>(into), wanted, from));
    tiff.position_ += count;
    tiff.ran_out_ = count < wanted;
    return count;
  }

  static toff_t seek(thandle_t self, toff_t offset, int whence) {
    Tiff& tiff = of(self);
    if (whence == SEEK_CUR) offset += tiff.position_;
    if (whence == SEEK_END) offset += tiff.bytes_.size();
    return tiff.position_ = offset;
  }

  static int note_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                        va_list values) {
    std::array<char, 256> message{};
    std::vsnprintf(message.data(), message.size(), format, values);
    if (of(self).error_.empty()) of(self).error_ = message.data();
    return 1;
  }

  [[noreturn]] void fail() const {
    if (ran_out_) throw_truncated("TIFF");
    throw_undecodable("TIFF", error_);
  }

  template <typename Value>
  [[nodiscard]] Value field(std::uint32_t tag) const {
    return tiff_field<Value>(tiff_.get(), tag);
  }

  [[nodiscard]] Orientation orientation() const {
    if (std::uint16_t code = 0; TIFFGetField(tiff_.get(), TIFFTAG_ORIENTATION, &code) != 0) {
      return Orientation::from_code(code);
    }
    std::uint32_t length = 0;
    const char* xmp = "";
    TIFFGetField(tiff_.get(), TIFFTAG_XMLPACKET, &length, &xmp);
    return Orientation::from_metadata({}, {xmp, length});
  }

  /// libtiff multiplies colour by alpha, unless it believes that to have been done.
  void keep_colour_under_alpha() {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (count == 0 || kinds[0] != EXTRASAMPLE_UNASSALPHA) return;
    std::vector<std::uint16_t> changed(kinds, kinds + count);
    changed[0] = EXTRASAMPLE_ASSOCALPHA;
    TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, count, changed.data());
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  bool ran_out_ = false;
  std::string error_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace

Decoder open_tiff(std::string_view bytes) {
  const auto tiff = std::make_shared<Tiff>(bytes);
  const Header header = tiff->header();
  return {header, [tiff, header](Rect, int) { return tiff->decode(header.size); },
          [tiff, header] { return tiff->decode_deep(header.size); }};
}

}  // namespace lockstep::vision
