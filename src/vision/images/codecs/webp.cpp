#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

/// Empty if the file has none. Points into the file's bytes.
std::string_view webp_chunk(const WebPDemuxer* file, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(file, name, 1, &found) == 0) return {};
  const std::string_view chunk(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return chunk;
}

}  // namespace

Decoder open_webp(std::string_view bytes) {
  if (bytes.size() - 8 < integer_at(bytes, 4, 4)) throw_truncated("WebP");
  const WebPData data{unsigned_data(bytes), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  WebPIterator first_frame;
  if (!file || WebPDemuxGetFrame(file.get(), 1, &first_frame) == 0) {
    throw_undecodable("WebP", "it holds no frame");
  }
  const WebPData frame = first_frame.fragment;  // Points into `bytes`.
  // An animation's frame may be smaller than its canvas. WebPDemux has checked that it fits.
  const Rect area{first_frame.x_offset, first_frame.y_offset, first_frame.width,
                  first_frame.height};
  WebPDemuxReleaseIterator(&first_frame);
  const Size size = checked_size(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH),
                                 WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT));

  const auto decode = [frame, area, size](Rect, int) {
    Pixels pixels(size);
    if (area != pixels.area()) std::fill_n(pixels.at(0, 0), pixels.byte_count(), 0);
    std::uint8_t* corner = pixels.at(area.x, area.y);
    if (WebPDecodeRGBInto(frame.bytes, frame.size, corner,
                          pixels.byte_count() - (corner - pixels.at(0, 0)),
                          static_cast<int>(pixels.stride())) == nullptr) {
      throw_undecodable("WebP", "its frame is damaged");
    }
    return pixels;
  };
  const Orientation orientation =
      Orientation::from_metadata(webp_chunk(file.get(), "EXIF"), webp_chunk(file.get(), "XMP "));
  return {{size, orientation}, decode};
}

}  // namespace lockstep::vision
