#include <gif_lib.h>

#include <algorithm>
#include <vector>

#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

/// The first frame of a GIF file in memory, on its canvas.
class Gif {
 public:
  explicit Gif(std::string_view bytes) : unread_(bytes) {
    int error = 0;
    gif_.reset(DGifOpen(this, read, &error));
    if (!gif_) fail(error);
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    while (record != IMAGE_DESC_RECORD_TYPE) {
      check(DGifGetRecordType(gif_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) throw_undecodable("GIF", "it holds no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(gif_.get()));
    std::ignore = checked_size(gif_->Image.Width, gif_->Image.Height);
  }
  Gif(const Gif&) = delete;
  Gif& operator=(const Gif&) = delete;

  /// As in Pillow, a frame that overhangs the canvas enlarges it.
  [[nodiscard]] Size size() const {
    const GifImageDesc& frame = gif_->Image;
    return checked_size(std::max(gif_->SWidth, frame.Left + frame.Width),
                        std::max(gif_->SHeight, frame.Top + frame.Height));
  }

  Pixels decode() {
    const GifImageDesc& frame = gif_->Image;
    const Size canvas = size();
    Pixels pixels(canvas);
    if (Size{frame.Width, frame.Height} != canvas) {
      for (std::ptrdiff_t i = 0; i < pixels.byte_count(); i += 3)
        paint(ground_, pixels.at(0, 0) + i);
    }
    std::vector<GifPixelType> indices(frame.Width);
    const auto read_rows = [&](int first, int step) {
      for (int y = first; y < frame.Height; y += step) {
        check(DGifGetLine(gif_.get(), indices.data(), frame.Width));
        for (int x = 0; x < frame.Width; ++x) {
          paint(indices[x], pixels.at(frame.Left + x, frame.Top + y));
        }
      }
    };
    read_rows(0, frame.Interlace ? 8 : 1);
    for (int step = 8; frame.Interlace && step > 1; step /= 2) read_rows(step / 2, step);
    return pixels;
  }

 private:
  static int read(GifFileType* gif, GifByteType* into, int wanted) {
    Gif& self = *static_cast<Gif*>(gif->UserData);
    const auto count = static_cast<int>(self.unread_.copy(reinterpret_cast<char*>(into), wanted));
    self.unread_.remove_prefix(count);
    self.ran_out_ = count < wanted;
    return count;
  }

  [[noreturn]] void fail(int error) const {
    if (ran_out_) throw_truncated("GIF");
    const char* const reason = GifErrorString(error);
    throw_undecodable("GIF", reason == nullptr ? "it is damaged" : reason);
  }

  void check(int outcome) const {
    if (outcome != GIF_OK) fail(gif_->Error);
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_.get(), &kind, &block));
    GraphicsControlBlock control{};
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      ground_ = std::max(control.TransparentColor, 0);
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  /// Without a palette an index is a grey level; past a palette's end it is black.
  void paint(int index, std::uint8_t* rgb) const {
    const ColorMapObject* palette = gif_->Image.ColorMap;
    if (palette == nullptr) palette = gif_->SColorMap;
    if (palette == nullptr || index >= palette->ColorCount) {
      std::fill_n(rgb, 3, palette == nullptr ? index : 0);
      return;
    }
    rgb[0] = palette->Colors[index].Red;
    rgb[1] = palette->Colors[index].Green;
    rgb[2] = palette->Colors[index].Blue;
  }

  std::string_view unread_;
  bool ran_out_ = false;
  int ground_ = 0;  ///< The palette index of the canvas around the frame.
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_{
      nullptr, [](GifFileType* gif) { DGifCloseFile(gif, nullptr); }};
};

}  // namespace

Decoder open_gif(std::string_view bytes) {
  const auto gif = std::make_shared<Gif>(bytes);
  return {{gif->size()}, [gif](Rect, int) { return gif->decode(); }};
}

}  // namespace lockstep::vision
