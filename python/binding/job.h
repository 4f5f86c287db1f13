#pragma once
#include <memory>

#include "binding/options.h"
#include "binding/signal_scope.h"
#include "train/runtime/runtime.h"

namespace lockstep::python {

/// The interpreter as a rank: of the one job that it has joined, or by itself.
class Job {
 public:
  /// Meets the other ranks. A job `is_joined` for the rest of the process, and a failure ends that.
  /// In a notebook, a second Ctrl-C raises KeyboardInterrupt. `left` is as in SignalUse.
  Job(const Options& options, const Environment& env, bool is_joined, bool is_notebook,
      std::set<int> left);

  [[nodiscard]] Runtime& runtime() const;
  [[nodiscard]] const Environment& env() const { return env_; }
  [[nodiscard]] const SignalUse& signals() const { return signals_; }
  /// Closes the run directories and, if it is joined, waits for the other ranks to do so.
  void finish();

  bool took_a_step = false;

 private:
  Environment env_;
  SignalUse signals_;
  std::unique_ptr<Runtime> owned_;  // Unless it is joined.
  Runtime* runtime_ = nullptr;
};

}  // namespace lockstep::python
