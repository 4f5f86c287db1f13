#pragma once
#include "base/net/message.h"
#include "cluster/link/stall_diagnosis.h"

/// The messages that have more than a field or two. Reading one throws ProtocolError.
namespace lockstep {

/// How a rank introduces itself, after the handshake.
struct Hello {
  int rank = 0;
  int world_size = 0;
  std::string host;
  int pid = 0;
  std::string node_key;  ///< Equal for ranks that can share memory.
  std::string fingerprint;
};

/// What rank 0 tells a rank once all have arrived. Its size does not depend on the job's.
struct Welcome {
  Member main;
  Member self;
  int node_count = 1;
  int node_size = 1;
  std::string local_address;  ///< Empty for that of the rank's own connection.
};

enum class Operation : std::uint8_t {
  kBarrier,
  kGather,
  kAllGather,
  kBroadcast,
  kScatter,
  kFirstNonempty,
  kFinish
};

/// One rank's part in a collective.
struct Call {
  Operation operation = Operation::kBarrier;
  int root = 0;
  RankReport report;  ///< Has the collective's name and sequence number.
  std::string bytes;
  std::vector<std::string> parts{};  ///< Of the root of a scatter: one for each rank.
};

[[nodiscard]] Message to_message(const Hello& hello);
[[nodiscard]] Message to_message(const Welcome& welcome);
[[nodiscard]] Message to_message(const RankReport& report);
[[nodiscard]] Message to_message(const Failure& failure);
[[nodiscard]] Message to_message(Call call);

[[nodiscard]] Hello read_hello(const Message& message);
[[nodiscard]] Welcome read_welcome(const Message& message);
/// Of a kHeartbeat or a kCall message.
[[nodiscard]] RankReport read_report(const Message& message);
[[nodiscard]] Failure read_failure(const Message& message);
[[nodiscard]] Call read_call(Message message);
/// Of a kCall message, without taking it apart.
[[nodiscard]] Operation operation_of(const Message& message);

/// As one value of the store.
[[nodiscard]] std::string encode_members(const std::vector<Member>& members);
[[nodiscard]] std::vector<Member> decode_members(const std::string& bytes);

}  // namespace lockstep
