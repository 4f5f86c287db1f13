#include "cluster/plan/starter.h"

#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"

namespace lockstep {
namespace {

std::vector<std::string> read_parts(const Path& file, char separator) {
  return split(read_file(file, 64U << 20U), separator);
}

std::string parent_of(const Path& process) {
  for (const std::string& line : read_parts(process / "status", '\n')) {
    if (line.starts_with("PPid:")) return std::string(trim(std::string_view(line).substr(5)));
  }
  return "0";
}

std::optional<Starter> recognise_daemon(const std::vector<std::string>& command) {
  if (command.empty()) return std::nullopt;
  // Slurm's daemon renames itself "slurmstepd: [JOB.STEP]".
  if (command[0].starts_with("slurmstepd: [")) {
    return Starter{command[0].find(".batch") == std::string::npos ? "slurm" : "none"};
  }
  const std::string name = Path(command[0]).stem().string();  // Debian has mpirun.openmpi.
  for (const char* known : {"orted", "orterun", "prted", "prterun", "mpirun", "mpiexec"}) {
    if (name == known) return Starter{"openmpi"};  // Hydra's mpiexec always starts a proxy.
  }
  if (!name.ends_with("pmi_proxy")) return std::nullopt;
  Starter hydra{"mpich"};
  const auto flag = std::ranges::find(command, "--control-port");
  if (command.end() - flag >= 2) hydra.launch_id = flag[1];
  return hydra;
}

Environment environment_of(const Path& process) {
  Environment env;
  for (const std::string& entry : read_parts(process / "environ", '\0')) {
    const auto equals = entry.find('=');
    if (equals != std::string::npos) env.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return env;
}

bool reads_commands_from_terminal(const Path& process) {
  std::error_code unreadable;
  const Path input = std::filesystem::read_symlink(process / "fd/0", unreadable);
  const auto command = read_parts(process / "cmdline", '\0');
  return (unreadable || input.string().starts_with("/dev/pts/")) &&
         std::ranges::find(command, "-c") == command.end();
}

}  // namespace

std::optional<Starter> find_starter(const Path& proc) {
  constexpr int kMostAncestors = 64;
  try {
    Path task = proc / "self";
    for (int depth = 0; depth < kMostAncestors; ++depth) {
      const std::string parent = parent_of(task);
      if (parent == "0") break;
      if (auto starter = recognise_daemon(read_parts(proc / parent / "cmdline", '\0'))) {
        starter->handed = environment_of(task);
        starter->interactive = depth > 0 && reads_commands_from_terminal(task);
        return starter;
      }
      task = proc / parent;
    }
  } catch (const Error&) {
    return std::nullopt;  // An ancestor has ended, or belongs to another user.
  }
  return std::nullopt;
}

}  // namespace lockstep
