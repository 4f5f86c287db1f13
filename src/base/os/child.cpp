#include "base/os/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/text.h"

namespace lockstep {
namespace {

std::string reason(int error) { return std::generic_category().message(error); }

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Between fork and exec, so it must not allocate: another thread may have held the lock.
void prepare_child(const ChildSetup& setup, pid_t parent) {
  ::setsid();  // Unlike a background group, another session may still read the terminal.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  if (setup.stdout_fd >= 0) ::dup2(setup.stdout_fd, STDOUT_FILENO);
  if (setup.stderr_fd >= 0) ::dup2(setup.stderr_fd, STDERR_FILENO);
  if (setup.inherited_fd >= 0) ::fcntl(setup.inherited_fd, F_SETFD, 0);

  for (int signal = 1; signal < NSIG; ++signal) {
    const auto previous = std::signal(signal, SIG_DFL);
    if (signal == SIGHUP && previous == SIG_IGN) (void)std::signal(signal, SIG_IGN);  // nohup
  }
  for (const int signal : setup.ignored_signals) (void)std::signal(signal, SIG_IGN);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : setup.blocked_signals) sigaddset(&blocked, signal);
  ::pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

[[noreturn]] void throw_cannot_run(const Path& program, int error) {
  const char* remedy = "check the program's path and permissions";
  if (error == ENOEXEC) remedy = "start a script with a #! line, or name its interpreter first";
  if (error == ENOENT) remedy = "check the path, and a script's #! line and line endings";
  throw UsageError(fmt::format("cannot run {}: {}", program.string(), reason(error)), remedy);
}

bool is_executable_file(const Path& file) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(file, ignored) && ::access(file.c_str(), X_OK) == 0;
}

}  // namespace

pid_t start_child(const Command& command, const ChildSetup& setup) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables;
  variables.reserve(command.environment.size());
  for (const auto& [name, value] : command.environment) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(variables);
  Pipe exec_error = make_pipe();

  // Blocked across the fork, or the child could run one of this process's handlers.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  int error = errno;
  if (pid == 0) {
    prepare_child(setup, parent);
    ::execve(command.program.c_str(), argv.data(), envp.data());
    error = errno;
    [[maybe_unused]] const auto written = ::write(exec_error.write_end.get(), &error, sizeof error);
    ::_exit(127);
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid < 0) {
    throw Error(fmt::format("cannot start {}: {}", command.program.string(), reason(error)),
                "free some memory, or raise the limit on processes (ulimit -u)");
  }

  exec_error.write_end.reset();
  ::fcntl(exec_error.read_end.get(), F_SETFL, 0);
  if (TEMP_FAILURE_RETRY(::read(exec_error.read_end.get(), &error, sizeof error)) > 0) {
    TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
    throw_cannot_run(command.program, error);
  }
  return pid;
}

std::optional<Path> find_program(const std::string& name, const Environment& env) {
  if (name.find('/') != std::string::npos) {
    return is_executable_file(name) ? std::optional<Path>(name) : std::nullopt;
  }
  const std::string path = env.contains("PATH") ? env.at("PATH") : "/usr/bin:/bin";
  for (const std::string& directory : split(path, ':')) {
    Path file = Path(directory.empty() ? "." : directory) / name;
    if (is_executable_file(file)) return file;
  }
  return std::nullopt;
}

Pipe make_pipe() {
  const auto check = [](int result) {
    if (result >= 0) return result;
    throw Error("cannot make a pipe: " + reason(errno),
                "raise the limit on open files (ulimit -n)");
  };
  std::array<int, 2> fds{};
  check(::pipe2(fds.data(), O_CLOEXEC));
  Pipe pipe{UniqueFd(fds[0]), UniqueFd(fds[1])};
  for (UniqueFd* end : {&pipe.read_end, &pipe.write_end}) {
    if (end->get() <= STDERR_FILENO) {
      end->reset(check(::fcntl(end->get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
    }
  }
  ::fcntl(pipe.read_end.get(), F_SETFL, O_NONBLOCK);
  return pipe;
}

bool read_available(int fd, std::string& bytes) {
  std::array<char, 65536> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t count = ::read(fd, buffer.data(), buffer.size());
  if (count < 0) return errno == EAGAIN || errno == EINTR;
  bytes.append(buffer.data(), static_cast<std::size_t>(count));
  return count > 0;
}

}  // namespace lockstep
