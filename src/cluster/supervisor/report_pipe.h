#pragma once
#include <optional>
#include <string>
#include <string_view>

#include "base/os/environment.h"
#include "base/os/unique_fd.h"

namespace lockstep {

/// Tells the supervisor why this process is about to exit with `exit_status`; the supervisor prints
/// one such message for all its ranks. An empty message means that rank 0 gives the cause.
/// Returns false if there is no supervisor, and the caller must then print it. Any thread.
bool report_to_supervisor(std::string_view message, int exit_status);

/// Says that this rank has met the others, and so will notice by itself if one of them fails.
void report_started_to_supervisor();

/// Names the Slurm step that a frozen rank on another node keeps from ending. The supervisor kills
/// it unless a restart succeeds. Returns false if there is no supervisor.
bool report_held_step(std::string_view job_and_step);

struct Report {
  std::string message;
  int exit_status = 1;
};

/// The supervisor's side of one rank's pipe.
class ReportPipe {
 public:
  ReportPipe();

  /// Names the pipe in the child's environment, and returns the descriptor that it must inherit.
  [[nodiscard]] int offer(Environment& env) const;
  /// Readable when there is something to `read`.
  [[nodiscard]] int fd() const { return read_end_.get(); }
  /// Never blocks.
  void read();

  [[nodiscard]] bool started() const { return started_; }
  /// Empty if none was named.
  [[nodiscard]] const std::string& held_step() const { return held_step_; }
  /// The first one received.
  [[nodiscard]] const std::optional<Report>& report() const { return report_; }

 private:
  UniqueFd read_end_;
  UniqueFd write_end_;
  std::string unread_;
  bool started_ = false;
  std::string held_step_;
  std::optional<Report> report_;
};

}  // namespace lockstep
