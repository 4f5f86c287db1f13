#include <webp/decode.h>
#include <webp/demux.h>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::image {
namespace {

Orientation webp_orientation(const WebPDemuxer* file) {
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(file, "EXIF", 1, &exif) == 0) return {};
  const std::string_view block(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return Orientation::from_exif(block);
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
  const Size size = checked_size(first_frame.width, first_frame.height);
  WebPDemuxReleaseIterator(&first_frame);

  const auto decode = [frame, size](Rect, int) {
    Pixels pixels(size);
    if (WebPDecodeRGBInto(frame.bytes, frame.size, pixels.at(0, 0), pixels.byte_count(),
                          static_cast<int>(pixels.stride())) == nullptr) {
      throw_undecodable("WebP", "its frame is damaged");
    }
    return pixels;
  };
  return {{size, webp_orientation(file.get())}, decode};
}

}  // namespace lockstep::image
