#include "base/net/deadline.h"

#include <lockstep/error.h>

#include <algorithm>
#include <cmath>

namespace lockstep {

Message to_message(const Abort& abort) {
  return {MessageKind::kAbort, {abort.cause, abort.remedy, std::to_string(abort.exit_status)}};
}

Abort read_abort(const Message& message) {
  return {message.text(0), message.text(1), message.integer(2)};
}

void throw_abort(const Abort& abort) {
  if (abort.exit_status > 128) throw Stopped(abort.exit_status - 128, abort.cause);
  if (abort.exit_status == 2) throw UsageError(abort.cause, abort.remedy);
  throw Error(abort.cause, abort.remedy);
}

void Deadline::wait(std::vector<pollfd>& sockets, Seconds longest) {
  const int milliseconds = std::max(0, static_cast<int>(std::ceil(longest.count() * 1000)));
  (void)::poll(sockets.data(), sockets.size(), milliseconds);
  waited_ = clock_.now();
}

bool Deadline::time_to_remind() {
  if (waited_ < next_reminder_) return false;
  next_reminder_ += Seconds{30};
  return true;
}

}  // namespace lockstep
