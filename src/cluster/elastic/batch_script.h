#pragma once
#include <string>

#include "base/os/environment.h"

namespace lockstep {

/// The script that `lockstep submit` writes for an elastic job. Its srun fails if any node was
/// lost, and if its own node is lost, Slurm lets the job run on until its time limit. Without such
/// a script, the calls do nothing.
class BatchScript {
 public:
  explicit BatchScript(const Environment& env);

  [[nodiscard]] const std::string& host() const { return host_; }
  /// Leaves the job's status. If the script is lost, also ends the job, and with it this process.
  void end(int status, bool is_lost) const;
  /// So that Slurm finds other nodes. Returns whether it will.
  [[nodiscard]] bool requeue() const;

 private:
  std::string status_file_;
  std::string host_;
  std::string job_;
};

}  // namespace lockstep
