#include "base/net/framing.h"
#include "mutation/mutations.h"

namespace lockstep::testing {
namespace {

TEST(Mutations, OfFramesFromAStranger) {
  FrameEncoder encoder;
  encoder.push(share({MessageKind::kGreeting, {"lockstep", "", "nonce"}}));
  encoder.push(share({MessageKind::kPut, {"key", "value"}}));
  std::string original;
  for (auto bytes = encoder.pending(); !bytes.empty(); bytes = encoder.pending()) {
    original += bytes;
    encoder.consume(bytes.size());
  }
  const auto read = [](std::string_view bytes) {
    FrameDecoder decoder;
    decoder.feed(bytes.substr(0, bytes.size() / 2));
    decoder.feed(bytes.substr(bytes.size() / 2));
    std::size_t received = 0;
    while (const auto message = decoder.pop()) {
      for (const std::string& field : message->fields) received += field.size();
    }
    EXPECT_LE(received, bytes.size());
  };
  EXPECT_GT(count_refusals<ProtocolError>(original, read), 0);
}

}  // namespace
}  // namespace lockstep::testing
