#pragma once
#include <vector>

#include "base/os/files.h"
#include "train/runtime/interruption.h"

namespace lockstep {

class JobLink;

/// What all ranks will do at the end of a step.
struct Decision {
  Interruption interruption;
  bool finish_early = false;
  bool save = false;
  bool save_interim = false;  ///< Only so that a failure loses little.
  std::vector<std::string> save_as;

  void add(const Decision& other);
};

/// This rank's wishes, from its program and its signals, until the ranks have agreed on them.
class Requests {
 public:
  explicit Requests(const InterruptionWatch& interruptions) : interruptions_(interruptions) {}

  void finish_early() { wanted_.finish_early = true; }
  void cancel_finish() { wanted_.finish_early = false; }
  /// An empty path means the run's own checkpoints.
  void save(const Path& path);
  void save_interim();

  [[nodiscard]] bool finish_is_pending() const { return wanted_.finish_early; }
  /// Takes nanoseconds.
  [[nodiscard]] bool any() const;
  /// Collective. Takes the wishes of all ranks.
  [[nodiscard]] Decision agree(JobLink& link);

 private:
  const InterruptionWatch& interruptions_;
  Decision wanted_;
};

}  // namespace lockstep
