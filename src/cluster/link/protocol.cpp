#include "cluster/link/protocol.h"

#include "base/net/cbor.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Member, host, pid, node, local_rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, rank, world_size, host, pid, node_key, fingerprint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Welcome, main, self, node_count, node_size, local_address)

namespace {

// Every heartbeat and every collective carries a report, so it goes without the names of its parts.
using PackedReport = std::tuple<std::int64_t, std::string, bool, double, std::string, std::int64_t,
                                std::string, bool, double>;
using CallHeader = std::tuple<Operation, int, PackedReport>;
using PackedFailure = std::tuple<std::string, int, int, Member>;

constexpr int kNoRank = -1;

PackedReport pack(const RankReport& report) {
  return {report.step,         report.phase,       report.timed,
          report.idle.count(), report.waiting_in,  report.sequence,
          report.stack,        report.gpu_is_busy, report.waited.count()};
}

RankReport unpack(const PackedReport& packed) {
  const auto& [step, phase, timed, idle, waiting_in, sequence, stack, gpu_is_busy, waited] = packed;
  return {step,     phase, timed,       Seconds(idle),  waiting_in,
          sequence, stack, gpu_is_busy, Seconds(waited)};
}

}  // namespace

Message to_message(const Hello& hello) { return {MessageKind::kHello, {to_cbor(hello)}}; }
Hello read_hello(const Message& message) { return from_cbor<Hello>(message.text(0)); }

Message to_message(const Welcome& welcome) { return {MessageKind::kWelcome, {to_cbor(welcome)}}; }
Welcome read_welcome(const Message& message) { return from_cbor<Welcome>(message.text(0)); }

Message to_message(const RankReport& report) {
  return {MessageKind::kHeartbeat, {to_cbor(pack(report))}};
}

RankReport read_report(const Message& message) {
  if (message.kind == MessageKind::kCall) {
    return unpack(std::get<PackedReport>(from_cbor<CallHeader>(message.text(0))));
  }
  return unpack(from_cbor<PackedReport>(message.text(0)));
}

Message to_message(const Failure& failure) {
  return {MessageKind::kFailure,
          {to_cbor(PackedFailure{failure.message, failure.exit_status,
                                 failure.silent_rank.value_or(kNoRank), failure.silent})}};
}

Failure read_failure(const Message& message) {
  const auto [text, exit_status, silent_rank, silent] = from_cbor<PackedFailure>(message.text(0));
  Failure failure{.message = text, .exit_status = exit_status, .silent = silent};
  if (silent_rank != kNoRank) failure.silent_rank = silent_rank;
  return failure;
}

// The payloads may be large, so they are fields of their own and are never copied.
Message to_message(Call call) {
  Message message{MessageKind::kCall,
                  {to_cbor(CallHeader{call.operation, call.root, pack(call.report)})}};
  message.fields.push_back(std::move(call.bytes));
  for (std::string& part : call.parts) message.fields.push_back(std::move(part));
  return message;
}

Call read_call(Message message) {
  const auto [operation, root, report] = from_cbor<CallHeader>(message.text(0));
  Call call{operation, root, unpack(report), message.take(1)};
  for (std::size_t at = 2; at < message.fields.size(); ++at) call.parts.push_back(message.take(at));
  return call;
}

Operation operation_of(const Message& message) {
  return std::get<Operation>(from_cbor<CallHeader>(message.text(0)));
}

std::string encode_members(const std::vector<Member>& members) { return to_cbor(members); }

std::vector<Member> decode_members(const std::string& bytes) {
  return from_cbor<std::vector<Member>>(bytes);
}

}  // namespace lockstep
