#include "cluster/link/protocol.h"

#include "base/text.h"

namespace lockstep {
namespace {

using std::to_string;
using Milliseconds = std::chrono::milliseconds;

constexpr std::size_t kReportFields = 6;  // A call starts with these.
constexpr std::size_t kMemberFields = 4;

void append(Message& message, const Member& member) {
  message.fields.insert(
      message.fields.end(),
      {member.host, to_string(member.pid), to_string(member.node), to_string(member.local_rank)});
}

Member member_at(const Message& message, std::size_t at) {
  return {message.text(at), message.integer(at + 1), message.integer(at + 2),
          message.integer(at + 3)};
}

}  // namespace

Message to_message(const Hello& hello) {
  return {MessageKind::kHello,
          {to_string(hello.rank), to_string(hello.world_size), hello.host, to_string(hello.pid),
           hello.node_key, hello.fingerprint}};
}

Hello read_hello(const Message& message) {
  return {message.integer(0), message.integer(1), message.text(2),
          message.integer(3), message.text(4),    message.text(5)};
}

Message to_message(const Welcome& welcome) {
  Message message{
      MessageKind::kWelcome,
      {to_string(welcome.node_count), to_string(welcome.node_size), welcome.local_address}};
  append(message, welcome.main);
  append(message, welcome.self);
  return message;
}

Welcome read_welcome(const Message& message) {
  return {member_at(message, 3), member_at(message, 3 + kMemberFields), message.integer(0),
          message.integer(1), message.text(2)};
}

Message to_message(const RankReport& report) {
  return {MessageKind::kHeartbeat,
          {to_string(report.step), report.phase, report.timed ? "1" : "0",
           to_string(std::chrono::duration_cast<Milliseconds>(report.idle).count()),
           report.waiting_in, to_string(report.sequence)}};
}

RankReport read_report(const Message& message) {
  return {message.number(0),      message.text(1),
          message.number(2) != 0, Milliseconds(message.number(3)),
          message.text(4),        message.number(5)};
}

Message to_message(const Failure& failure) {
  Message message{MessageKind::kFailure,
                  {failure.message, to_string(failure.exit_status),
                   to_string(failure.silent_rank.value_or(-1))}};
  append(message, failure.silent);
  return message;
}

Failure read_failure(const Message& message) {
  Failure failure{message.text(0), message.integer(1)};
  if (const int silent = message.integer(2); silent >= 0) failure.silent_rank = silent;
  failure.silent = member_at(message, 3);
  return failure;
}

Message to_message(Call call) {
  Message message = to_message(call.report);
  message.kind = MessageKind::kCall;
  message.fields.push_back(to_string(static_cast<int>(call.operation)));
  message.fields.push_back(to_string(call.root));
  message.fields.push_back(std::move(call.bytes));
  for (std::string& part : call.parts) message.fields.push_back(std::move(part));
  return message;
}

Call read_call(Message message) {
  Call call{operation_of(message), message.integer(kReportFields + 1), read_report(message),
            message.take(kReportFields + 2)};
  for (std::size_t at = kReportFields + 3; at < message.fields.size(); ++at) {
    call.parts.push_back(message.take(at));
  }
  return call;
}

Operation operation_of(const Message& message) {
  return static_cast<Operation>(message.number(kReportFields));
}

std::string encode_members(const std::vector<Member>& members) {
  Message all;
  for (const Member& member : members) append(all, member);
  return join(all.fields, std::string(1, '\0'));  // No host name holds one.
}

std::vector<Member> decode_members(std::string_view bytes) {
  const Message all{.fields = split(bytes, '\0')};
  std::vector<Member> members;
  for (std::size_t at = 0; at < all.fields.size(); at += kMemberFields) {
    members.push_back(member_at(all, at));
  }
  return members;
}

}  // namespace lockstep
