#include "base/os/bounded.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <memory>
#include <string>
#include <thread>

#include "base/os/running_clock.h"

namespace lockstep {
namespace {

struct ChildWrite {
  int fd;
  std::string bytes;
  alignas(16) std::array<char, 65536> stack{};
};

// Shares its parent's memory but is none of its threads, so it makes bare system calls only.
__attribute__((no_sanitize("address", "thread"))) int write_in_child(void* argument) {
  const auto& task = *static_cast<const ChildWrite*>(argument);
  ::syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  // If it gets stuck, it must not hold the parent's pipes, sockets and locks open.
  for (int fd = 0; fd < 1024; ++fd) {
    if (fd != task.fd) ::syscall(SYS_close, fd);
  }
  ::syscall(SYS_write, task.fd, task.bytes.data(), task.bytes.size());
  return 0;
}

}  // namespace

bool finish_within(std::chrono::duration<double> limit, std::function<void()> work) {
  std::packaged_task task(std::move(work));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  for (RunningClock clock; clock.now() < limit;) {
    if (done.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) continue;
    done.get();
    return true;
  }
  return false;
}

void write_within(std::chrono::duration<double> limit, int fd, std::string_view bytes) {
  auto task = std::make_unique<ChildWrite>(ChildWrite{fd, std::string(bytes)});
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);  // The child must run none of the handlers.
  // Unlike fork(), this costs nothing in a large process, and works when memory is short.
  const pid_t child = ::clone(write_in_child, task->stack.end(), CLONE_VM | SIGCHLD, task.get());
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) {
    [[maybe_unused]] const auto written = ::write(fd, bytes.data(), bytes.size());
    return;
  }
  for (RunningClock clock; clock.now() < limit;) {
    if (::waitpid(child, nullptr, WNOHANG) != 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ::kill(child, SIGKILL);
  [[maybe_unused]] const ChildWrite* const still_in_use = task.release();
}

}  // namespace lockstep
