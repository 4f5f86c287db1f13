#include "base/net/deadline.h"

#include <lockstep/error.h>

#include <algorithm>
#include <cmath>

#include "base/net/cbor.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Abort, cause, remedy, exit_status)

Message to_message(const Abort& abort) { return {MessageKind::kAbort, {to_cbor(abort)}}; }

Abort read_abort(const Message& message) { return from_cbor<Abort>(message.text(0)); }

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
