#pragma once
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "base/os/files.h"

namespace lockstep {

struct Command {
  Path program;                        ///< Not looked up in PATH.
  std::vector<std::string> arguments;  ///< The program's name first.
  Environment environment;
};

struct ChildSetup {
  int stdout_fd = -1;  ///< Negative: this process's own.
  int stderr_fd = -1;
  int inherited_fd = -1;  ///< Stays open in the child, under the same number.
  std::vector<int> blocked_signals;
  std::vector<int> ignored_signals;
};

/// Starts `command` as the leader of a new session and process group. It is killed if the calling
/// thread ends. Throws UsageError if the program cannot be run, and Error if no process can be
/// made.
[[nodiscard]] pid_t start_child(const Command& command, const ChildSetup& setup);

/// The executable file that a shell would run for `name`, if any.
[[nodiscard]] std::optional<Path> find_program(const std::string& name, const Environment& env);

struct Pipe {
  UniqueFd read_end;  ///< Never blocks.
  UniqueFd write_end;
};

/// Both ends are close-on-exec, and above the standard descriptors even if those are closed.
[[nodiscard]] Pipe make_pipe();

/// Appends at most 64 KiB of what non-blocking `fd` holds. Returns false at its end or on an error.
bool read_available(int fd, std::string& bytes);

}  // namespace lockstep
