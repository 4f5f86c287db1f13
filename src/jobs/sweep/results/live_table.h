#pragma once
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "jobs/sweep/trials/trial.h"

namespace lockstep::sweep {

/// Shows a sweep as it runs. On a terminal, that is a table which is redrawn in place and erased
/// with this object; in a log, a line for each change of status.
class LiveTable {
 public:
  /// `plan` must outlive this. Trials are given in order of their numbers.
  LiveTable(const Plan& plan, const std::vector<Trial>& trials, const Environment& env);
  LiveTable(const LiveTable&) = delete;
  LiveTable& operator=(const LiveTable&) = delete;
  ~LiveTable();

  void show(const std::vector<Trial>& trials);
  /// Makes way for other messages, until the next `show`.
  void hide() { draw({}); }

 private:
  void draw(std::vector<std::string> lines);

  const Plan& plan_;
  bool on_terminal_;
  std::vector<Status> told_;
  std::vector<std::string> drawn_;
};

}  // namespace lockstep::sweep
