#include "run/files/run_lock.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <optional>
#include <thread>

#include "base/os/environment.h"
#include "support/require.h"
#include "support/scratch.h"

namespace {
int flock_error = 0;
}

// Replaces the C library's, to stand in for a file system that has no locks.
extern "C" int flock(int fd, int operation) noexcept {
  if (flock_error == 0) return static_cast<int>(::syscall(SYS_flock, fd, operation));
  errno = flock_error;
  return -1;
}

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using namespace std::chrono_literals;

TEST(RunLock, RefusesASecondJobUntilTheFirstIsKilled) {
  const Scratch scratch;
  const Path run = scratch / "a/run";
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  const pid_t holder = ::fork();
  ASSERT_GE(holder, 0);
  if (holder == 0) {
    ::alarm(60);
    const RunLock lock(run);
    writer.reset();
    while (true) ::pause();
  }
  writer.reset();
  char none = 0;
  EXPECT_EQ(::read(reader.get(), &none, 1), 0);

  const std::string name = "pid " + std::to_string(holder) + " on " + host_name();
  EXPECT_THAT([&] { const RunLock second(run, 30ms); }, ThrowsMessage<UsageError>(HasSubstr(name)));
  EXPECT_EQ(read_file(run / ".lock", 1000), name + "\n");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(run), {}), 1);

  ::kill(holder, SIGKILL);
  EXPECT_NO_THROW(RunLock{run});
  ::waitpid(holder, nullptr, 0);
}

TEST(RunLock, WaitsForAHolderThatIsEnding) {
  const Scratch scratch;
  std::optional<RunLock> first(scratch.path());
  const std::jthread ending([&] {
    std::this_thread::sleep_for(50ms);
    first.reset();
  });
  EXPECT_NO_THROW(RunLock(scratch.path(), 60s));
}

TEST(RunLock, NamesADirectoryThatCannotBeMade) {
  const Scratch scratch;
  const Path run = scratch.write("file", "") / "run";
  EXPECT_THAT([&] { const RunLock lock(run); },
              ThrowsMessage<Error>(HasSubstr(run.string() + ": Not a directory")));
}

TEST(RunLock, NoticesADirectoryThatBecameReadOnly) {
  using std::filesystem::perms;
  const Scratch scratch;
  std::filesystem::permissions(scratch.write(".lock", ""), perms{0666});
  constexpr uid_t kNobody = 65534;
  const uid_t user = ::geteuid();
  LOCKSTEP_REQUIRE(user != 0 || ::seteuid(kNobody) == 0, "a user other than root");
  if (user != 0) std::filesystem::permissions(scratch.path(), perms{0555});
  EXPECT_THAT([&] { const RunLock lock(scratch.path()); },
              ThrowsMessage<Error>(HasSubstr(": Permission denied")));
  EXPECT_EQ(::seteuid(user), 0);
  std::filesystem::permissions(scratch.path(), perms::owner_all);
}

TEST(RunLock, WarnsOnceWhereThereAreNoLocks) {
  const Scratch scratch;
  ::testing::internal::CaptureStderr();
  flock_error = ENOSYS;
  EXPECT_NO_THROW(RunLock{scratch.path()});
  EXPECT_NO_THROW(RunLock{scratch.path()});
  flock_error = 0;
  const std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, HasSubstr("has no locks"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
}

}  // namespace
}  // namespace lockstep::testing
