#include "jobs/backend.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include "base/secrets.h"
#include "jobs/shell.h"
#include "options/values.h"

namespace lockstep::jobs {

const Backend& find_backend(const std::string& name) {
  for (const Backend* backend : {&kLocalBackend, &kSlurmBackend, &kAzureMlBackend}) {
    if (name == backend->name) return *backend;
  }
  throw UsageError("there is no back end " + options::in_quotes(name),
                   "use local, slurm or azureml");
}

Command tool_command(std::vector<std::string> words, Environment env, const std::string& remedy) {
  const auto program = find_program(words.front(), env);
  if (!program) throw UsageError(words.front() + " is not in PATH", remedy);
  return {*program, std::move(words), std::move(env)};
}

void require_success(const Command& command, const ToolResult& result, const std::string& remedy,
                     const std::vector<std::string>& given) {
  if (result.ok()) return;
  throw Error(fmt::format("`{}` failed:\n{}", shell_line(command.arguments),
                          redact_output(result.complaint(), given)),
              remedy);
}

Path lockstep_program(const Environment& env) {
  std::error_code ignored;
  std::vector<Path> candidates{std::filesystem::read_symlink("/proc/self/exe", ignored)};
  if (Dl_info library{}; ::dladdr(&kLocalBackend, &library) != 0) {
    const Path lib = std::filesystem::canonical(library.dli_fname, ignored).parent_path();
    candidates.push_back(lib.parent_path() / "bin" / "lockstep");
  }
  candidates.push_back(find_program("lockstep", env).value_or(""));
  for (const Path& candidate : candidates) {
    if (candidate.filename() == "lockstep" && find_program(candidate, {})) {
      return std::filesystem::absolute(candidate);
    }
  }
  throw Error("the `lockstep` program is neither beside its library nor in PATH",
              "install it, or add its directory to PATH");
}

}  // namespace lockstep::jobs
