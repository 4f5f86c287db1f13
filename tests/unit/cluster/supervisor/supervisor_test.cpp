#include "cluster/supervisor/supervisor.h"

#include <gtest/gtest.h>

#include <cstdio>

#include "support/scratch.h"

// The supervisor as the Trainer uses it; tests/e2e/launch/test_run.py has it with other programs.
namespace lockstep {
namespace {

/// Its ranks are shell scripts, which write to the report pipe themselves.
class Supervisor : public ::testing::Test {
 protected:
  [[noreturn]] void supervise_scripts(const std::vector<std::string>& scripts) {
    constexpr const char* kPrelude = R"(
      # A CBOR array: the kind, a status below 24, and a text.
      send() {
        printf -v format '\\x83\\x78\\x%02x%%s\\x%02x\\x78\\x%02x%%s' ${#1} $2 ${#3}
        printf "$format" "$1" "$3" >&"${LOCKSTEP_SUPERVISOR_PIPE%:*}"
      }
      started() { send started 0 ""; }
      say() { send exiting $1 "${*:2}"; }
      await() { until [ -e "$1" ]; do sleep 0.01; done; }
    )";
    std::filesystem::current_path(scratch_.path());
    options_.ranks = [&](int attempt, SignalInbox& /*signals*/) {
      std::vector<RankCommand> ranks;
      Environment env = current_environment();
      env["ATTEMPT"] = std::to_string(attempt);
      ranks.reserve(scripts.size());
      for (const std::string& script : scripts) {
        ranks.push_back({static_cast<int>(ranks.size()),
                         {"/bin/bash", {"bash", "-c", kPrelude + script}, env}});
      }
      return ranks;
    };
    options_.on_unreported_failure = [](const std::string&) {
      (void)std::fputs("marked\n", stderr);
    };
    std::_Exit(supervise(options_));
  }

  static auto exits(int status) { return ::testing::ExitedWithCode(status); }

  testing::Scratch scratch_;
  SupervisorOptions options_{.policy = {.cooperative = true,
                                        .stop_grace = std::chrono::hours(1),
                                        .failure_grace = std::chrono::hours(1)}};
};

TEST_F(Supervisor, LetsAStartedRankFinishAndKillsThoseThatCannot) {
  EXPECT_EXIT(supervise_scripts({"await a; await b; say 2 bad flag; touch failed; exit 2",
                                 "started; touch a; await failed; sleep 0.3; echo saved >&2",
                                 "started; touch b; kill -STOP $$", "sleep 1000"}),
              exits(2), "^saved\nerror: bad flag\n$");
}

TEST_F(Supervisor, KillsARankThatLingersAfterAFailure) {
  options_.policy.failure_grace = std::chrono::milliseconds(100);
  EXPECT_EXIT(supervise_scripts({"started; touch a; sleep 1000", "await a; kill -KILL $$"}),
              exits(1), "^error: rank 1 on host .* SIGKILL .*out-of-memory.*\nmarked\n$");
}

TEST_F(Supervisor, IsSilentWhereRankZeroSpeaks) {
  options_.report_failures = false;
  EXPECT_EXIT(supervise_scripts({"say 1; exit 1"}), exits(1), "^$");
  EXPECT_EXIT(supervise_scripts({"say 1 lost rank 0; exit 1"}), exits(1), "^error: lost rank 0\n$");
}

TEST_F(Supervisor, AStoppedRankDoesNotCutAnothersSaveShort) {
  options_.max_restarts = 1;
  EXPECT_EXIT(supervise_scripts({"sleep 0.3; echo saved >&2; exit 143", "exit 143"}), exits(143),
              "^saved\n$");
}

TEST_F(Supervisor, KillsRanksWhenTheGracePeriodEnds) {
  options_.policy.stop_grace = std::chrono::milliseconds(100);
  EXPECT_EXIT(supervise_scripts({"trap '' TERM; kill -TERM $PPID; sleep 1000"}), exits(1),
              "error: rank 0 on host .* had not stopped 0.1 s after SIGTERM");
}

TEST_F(Supervisor, ARequeueSignalStartsNoClock) {
  options_.policy.stop_grace = std::chrono::seconds(0);
  options_.policy.passed_signals = {SIGTERM};
  EXPECT_EXIT(supervise_scripts({"trap '' TERM; kill -TERM $PPID; sleep 0.3; exit 143"}),
              exits(143), "^$");
}

TEST_F(Supervisor, RestartsWhileItMay) {
  options_.max_restarts = 2;
  EXPECT_EXIT(supervise_scripts({"started; say 1 try $ATTEMPT; exit 1"}), exits(1),
              "^warning: try 0\n.*restart 1 of 2.*warning: try 1\n.*error: try 2\n$");
}

TEST(ReportPipe, CarriesARanksWordsAndIsThenHiddenFromItsChildren) {
  ReportPipe pipe;
  Environment env;
  (void)pipe.offer(env);
  const auto speak = [&](const std::string& suffix) {
    const auto& [name, value] = *env.begin();
    ::setenv(name.c_str(), (value + suffix).c_str(), 1);
    report_started_to_supervisor();
    const bool sent = report_to_supervisor("two\nlines" + suffix, 2);
    std::_Exit(int{sent} + 2 * int{current_environment().contains(name)});
  };
  EXPECT_EXIT(speak("0"), ::testing::ExitedWithCode(0), "");  // Another pipe has the number.
  EXPECT_EXIT(speak(""), ::testing::ExitedWithCode(1), "");
  pipe.read();
  EXPECT_TRUE(pipe.started());
  EXPECT_EQ(pipe.report().value_or(Report{}).message, "two\nlines");
  EXPECT_EQ(pipe.report().value_or(Report{}).exit_status, 2);
}

}  // namespace
}  // namespace lockstep
