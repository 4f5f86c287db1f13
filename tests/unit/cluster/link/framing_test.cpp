#include "base/net/framing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace lockstep {
namespace {

bool is_data(const Message& message) { return message.kind >= MessageKind::kCall; }

Message random_message(std::mt19937& random) {
  constexpr std::array<std::size_t, 8> kSizes{0, 1, 9, 300, 65535, 65536, 65537, 131072};
  Message message{
      static_cast<MessageKind>(1 + random() % static_cast<unsigned>(MessageKind::kValue))};
  for (auto count = random() % 4; count > 0; --count) {
    std::string field(kSizes[random() % kSizes.size()], static_cast<char>(random()));
    for (std::size_t i = 0; i < field.size(); i += 997) field[i] = static_cast<char>(random());
    message.fields.push_back(std::move(field));
  }
  return message;
}

std::string encoded(Message message) {
  FrameEncoder encoder;
  encoder.push(share(std::move(message)));
  return std::string(encoder.pending());
}

TEST(Framing, DeliversEachLaneInOrderHoweverTheBytesAreCut) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    FrameEncoder encoder;
    FrameDecoder decoder;
    decoder.set_limit(1 << 20);
    std::vector<Message> sent;
    while (sent.size() < 8 || !encoder.pending().empty()) {
      if (sent.size() < 8 && random() % 3 == 0) {
        encoder.push(share(sent.emplace_back(random_message(random))));
      }
      const std::size_t longest = random() % 2 == 0 ? 12 : 50000;
      const std::string_view piece = encoder.pending().substr(0, random() % longest);
      decoder.feed(piece);
      encoder.consume(piece.size());
    }
    std::vector<Message> received;
    while (auto message = decoder.pop()) received.push_back(std::move(*message));
    std::ranges::stable_partition(sent, is_data);
    std::ranges::stable_partition(received, is_data);
    ASSERT_TRUE(sent == received) << "seed " << seed;
    ASSERT_FALSE(decoder.in_transfer());
  }
}

TEST(Framing, DamagedBytesAreRefusedOrStayWithinTheLimit) {
  int refused = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes =
        encoded({MessageKind::kHello, {"12", "", "host"}}) + encoded({MessageKind::kPut, {"k"}});
    for (auto count = 1 + random() % 3; count > 0; --count) {
      bytes[random() % bytes.size()] = static_cast<char>(random());
    }
    FrameDecoder decoder;
    try {
      decoder.feed(bytes);
    } catch (const ProtocolError&) {
      ++refused;
    }
    while (const auto message = decoder.pop()) {
      for (const std::string& field : message->fields) ASSERT_LE(field.capacity(), 1024U) << seed;
    }
  }
  EXPECT_GT(refused, 2000);
}

TEST(Framing, AStrangerCannotSendMuchInOneFieldOrInMany) {
  EXPECT_THROW(
      FrameDecoder().feed(encoded({MessageKind::kHello, {std::string(2000, 'x')}}).substr(0, 9)),
      ProtocolError);
  EXPECT_THROW(FrameDecoder().feed(encoded({MessageKind::kHello, std::vector<std::string>(200)})),
               ProtocolError);
}

TEST(Framing, AFailureOvertakesALargeMessage) {
  FrameEncoder encoder;
  FrameDecoder decoder;
  decoder.set_limit(1 << 30);
  encoder.push(share({MessageKind::kResult, {std::string(1 << 22, 'x')}}));
  const Message failure{MessageKind::kFailure, {"disk full"}};
  for (int turn = 0; turn < 3; ++turn) {
    const std::string_view bytes = encoder.pending();
    decoder.feed(bytes);
    encoder.consume(bytes.size());
    if (turn == 1) encoder.push(share(failure));
  }
  EXPECT_TRUE(decoder.pop() == failure);
  EXPECT_TRUE(decoder.in_transfer());
}

}  // namespace
}  // namespace lockstep
