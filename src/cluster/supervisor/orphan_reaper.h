#pragma once
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "base/os/unique_fd.h"

namespace lockstep {

/// Whether that process is alive and has the same parent as this one.
[[nodiscard]] bool is_sibling(pid_t pid);

/// Keeps track of the ranks and of every process that they start, and kills them all when it is
/// destroyed. A small process of its own does the same if this one is killed.
///
/// A process is known by its session, by its parent, or by a variable that it inherited, so that
/// one that has detached itself is found too.
class OrphanReaper {
 public:
  OrphanReaper();
  OrphanReaper(const OrphanReaper&) = delete;
  OrphanReaper& operator=(const OrphanReaper&) = delete;
  ~OrphanReaper();

  /// Adds the variable by which descendants are known.
  void mark(Environment& env) const;
  /// `leader` must lead a session, and must not be reaped before `kill_all`: its id could be
  /// reused.
  void watch(pid_t leader);

  /// The watched processes that still run.
  [[nodiscard]] std::vector<pid_t> survivors() const;
  /// Kills them, waits a few seconds at most for them to go, and forgets the sessions and any
  /// process that stays.
  void kill_all();

 private:
  [[noreturn]] void guard(int orders);
  void send(pid_t order) const;

  std::string marker_;
  std::string cgroup_;
  std::int64_t start_time_ = 0;
  std::vector<pid_t> sessions_;
  std::vector<pid_t> unkillable_;
  UniqueFd orders_;
  pid_t pid_ = 0;
};

}  // namespace lockstep
