#include "run/loggers/provenance.h"

#include <sys/utsname.h>

#include <fstream>

#include "base/os/environment.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/version.h"

namespace lockstep {
namespace {

/// What follows `prefix` on the first line that starts with it.
std::string rest_of_line(const Path& file, std::string_view prefix = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(prefix)) return std::string(trim(line.substr(prefix.size())));
  }
  return {};
}

std::string commit_in(const Path& git) {
  const std::string branch = rest_of_line(git / "HEAD", "ref:");
  if (branch.empty()) return rest_of_line(git / "HEAD");
  const Path common = git / rest_of_line(git / "commondir");  // A worktree shares its branches.
  if (std::string commit = rest_of_line(common / branch); !commit.empty()) return commit;
  std::ifstream packed(common / "packed-refs");
  for (std::string line; std::getline(packed, line);) {
    if (line.ends_with(' ' + branch)) return line.substr(0, line.find(' '));
  }
  return {};
}

std::string processor_name() {
  const std::string name = rest_of_line("/proc/cpuinfo", "model name");
  return name.empty() ? "cpu" : "cpu" + name;  // The line goes on with ": ".
}

std::string kernel_version() {
  utsname system{};
  ::uname(&system);
  return join({system.sysname, system.release, system.machine}, " ");
}

}  // namespace

double unix_seconds(std::chrono::system_clock::time_point time) {
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

std::string git_commit(const Path& directory) {
  std::error_code ignored;
  Path top = absolute(directory, ignored);
  while (!exists(top / ".git", ignored)) {
    if (top == top.parent_path()) return {};
    top = top.parent_path();
  }
  const Path git = top / ".git";
  const std::string commit =
      commit_in(is_directory(git, ignored) ? git : top / rest_of_line(git, "gitdir:"));
  return commit.find_first_not_of("0123456789abcdef") == std::string::npos ? commit : "";
}

RunStart describe_start(const TrackingSetup& setup, std::int64_t step) {
  RunStart start{.time = unix_seconds(),
                 .step = step,
                 .command_line = redact_command_line(command_line()),
                 .versions = {{"lockstep", version()},
                              {"libtorch", setup.libtorch_version},
                              {"compiler", __VERSION__},
                              {"system", kernel_version()}},
                 .git_commit = git_commit("."),
                 .hosts = setup.hosts,
                 .devices = setup.accelerators,
                 .world_size = setup.world_size,
                 .job_id = setup.job_id};
  start.devices.push_back(processor_name());
  return start;
}

}  // namespace lockstep
