#include "cluster/supervisor/tool.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "base/text.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxOutputBytes = std::size_t{4} << 20U;

void collect(const Pipe& pipe, std::string& text) {
  read_available(pipe.read_end.get(), text);
  if (text.size() > kMaxOutputBytes) text.resize(kMaxOutputBytes);
}

}  // namespace

std::string ToolResult::complaint() const {
  std::string said(trim(fmt::format("{}\n{}", trim(out), trim(err))));
  if (!said.empty()) return said;
  return WIFSIGNALED(wait_status) ? "killed by " + signal_name(WTERMSIG(wait_status))
                                  : fmt::format("exit status {}", WEXITSTATUS(wait_status));
}

ToolResult run_tool(const Command& command, std::chrono::duration<double> timeout,
                    ChildSetup setup) {
  const Pipe out = make_pipe();
  const Pipe err = make_pipe();
  if (setup.stdout_fd < 0) setup.stdout_fd = out.write_end.get();
  if (setup.stderr_fd < 0) setup.stderr_fd = err.write_end.get();
  const pid_t pid = start_child(command, setup);
  const auto started = std::chrono::steady_clock::now();
  ToolResult result;
  for (bool running = true; running;) {
    std::array<pollfd, 2> fds{{{out.read_end.get(), POLLIN, 0}, {err.read_end.get(), POLLIN, 0}}};
    ::poll(fds.data(), fds.size(), 10);
    running = ::waitpid(pid, &result.wait_status, WNOHANG) == 0;
    collect(out, result.out);
    collect(err, result.err);
    if (running && std::chrono::steady_clock::now() - started > timeout) {
      ::kill(-pid, SIGKILL);
      TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
      result.out.insert(0, fmt::format("no answer within {:g} s\n", timeout.count()));
      result.timed_out = true;
      break;
    }
  }
  return result;
}

}  // namespace lockstep
