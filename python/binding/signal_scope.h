#pragma once
#include <csignal>
#include <map>
#include <set>

#include "cluster/supervisor/signals.h"

namespace lockstep::python {

/// Which signals the engine takes from the interpreter, and for how long.
struct SignalUse {
  SignalPolicy policy;
  std::set<int> left;  ///< Never: the program has handlers for them.
  std::set<int> kept;  ///< For good: between two calls, they would end the job.
};

/// While it lives, signals reach the engine.
class SignalScope {
 public:
  explicit SignalScope(const SignalUse& use);
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;
  ~SignalScope();

 private:
  std::map<int, struct sigaction> before_;
};

/// Has this process killed when its parent ends.
void die_with_parent();

/// For a loader's worker. It holds copies of the rank's lock and sockets, so it must not outlive
/// the rank; and a signal to the whole job must not end it before the rank has saved.
void bind_worker_to_parent();

}  // namespace lockstep::python
