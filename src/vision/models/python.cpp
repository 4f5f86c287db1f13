#include "vision/models/python.h"

#include <lockstep/error.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "base/os/child.h"

namespace lockstep::vision {
namespace {

int status_of_child(const Command& command) {
  const pid_t child = start_child(command, {});
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

// With -P, a folder in the working directory cannot stand in for a package.
Command python_command(const std::string& module, const std::vector<std::string>& arguments,
                       const std::string& is_for) {
  const Environment env = current_environment();
  const std::string named = variable(env, "LOCKSTEP_PYTHON");
  const std::string name = named.empty() ? "python3" : named;
  const Path python = find_program(name, env).value_or("");
  const char* const probe = "import importlib.util as u; exit(not u.find_spec('lockstep'))";
  if (python.empty() || status_of_child({python, {python, "-P", "-c", probe}, env}) != 0) {
    throw UsageError(
        is_for + " needs lockstep's Python package, which " + name + " does not have",
        "install it as docs/install.md says, or set LOCKSTEP_PYTHON to a Python with it");
  }
  Command command{python, {python, "-P", "-m", module}, env};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return command;
}

}  // namespace

int run_python(const std::string& module, const std::vector<std::string>& arguments,
               const std::string& is_for) {
  return status_of_child(python_command(module, arguments, is_for));
}

void become_python(const std::string& module, const std::vector<std::string>& arguments,
                   const std::string& is_for) {
  Command command = python_command(module, arguments, is_for);
  std::vector<char*> words;
  words.reserve(command.arguments.size() + 1);
  for (std::string& word : command.arguments) words.push_back(word.data());
  words.push_back(nullptr);
  ::execv(command.program.c_str(), words.data());
  throw_file_error("run", command.program);
}

}  // namespace lockstep::vision
