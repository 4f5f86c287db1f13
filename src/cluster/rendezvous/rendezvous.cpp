#include "cluster/rendezvous/rendezvous.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <cstring>

#include <cmath>
#include <fstream>

#include "base/net/sockets.h"
#include "base/os/environment.h"

namespace lockstep::watch {
namespace {

constexpr int kSignalBase = 128;

/// Host names repeat across machines and containers; the boot id and pid namespace do not.
std::string node_key(const std::string& hint) {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  std::error_code ignored;
  const Path pid_namespace = std::filesystem::read_symlink("/proc/self/ns/pid", ignored);
  return fmt::format("{}\n{}\n{}\n{}", host_name(), boot_id, pid_namespace.string(), hint);
}

}  // namespace

Meeting meet(const LinkOptions& options) {
  if (options.rank < 0 || options.rank >= options.world_size) {
    throw UsageError(
        fmt::format("there is no rank {} in a world of {}", options.rank, options.world_size),
        "number the ranks from 0 to the world size less one");
  }
  if (const int port = options.main_port.value_or(1); port < 1 || port > 65535) {
    throw UsageError(fmt::format("the main port is {}", port),
                     "give a port from 1 to 65535, or none to have one chosen");
  }
  const Hello self{options.rank, options.world_size,          host_name(),
                   ::getpid(),   node_key(options.node_hint), options.fingerprint};
  if (options.world_size == 1) return {assign_nodes({self}), kLoopback, std::vector<Channel>(1)};
  return options.rank == 0 ? host_meeting(options, self) : join_meeting(options, self);
}

void Patience::wait(std::vector<pollfd>& sockets, Seconds longest) {
  const int milliseconds = std::max(0, static_cast<int>(std::ceil(longest.count() * 1000)));
  (void)::poll(sockets.data(), sockets.size(), milliseconds);
  waited_ = clock_.now();
}

bool Patience::time_to_speak() {
  if (waited_ < next_word_) return false;
  next_word_ += Seconds{30};
  return true;
}

std::optional<Abort> Patience::stop_request() const {
  const int signal = options_->stop_signal && waited_ > Seconds{2} ? options_->stop_signal() : 0;
  if (signal == 0) return std::nullopt;
  return Abort{fmt::format("rank {} was stopped by signal {} ({}) before all ranks had arrived",
                           options_->rank, signal, ::strsignal(signal)),
               "", kSignalBase + signal};
}

Message to_message(const Abort& abort) {
  return {Kind::kAbort, {abort.cause, abort.remedy, std::to_string(abort.exit_status)}};
}

Abort read_abort(const Message& message) {
  return {message.text(0), message.text(1), static_cast<int>(message.number(2))};
}

void throw_abort(const Abort& abort) {
  if (abort.exit_status > kSignalBase) throw Stopped(abort.exit_status - kSignalBase, abort.cause);
  if (abort.exit_status == 2) throw UsageError(abort.cause, abort.remedy);
  throw Error(abort.cause, abort.remedy);
}

}  // namespace lockstep::watch
