#include "base/text.h"
#include "cluster/link/forked_job.h"

namespace lockstep::testing {
namespace {

TEST(JobLink, CollectivesReturnEveryRanksBytesInOrder) {
  const auto program = [](JobLink& link) {
    const std::string own(link.rank(), static_cast<char>('a' + link.rank()));
    for (int round = 0; round < 100; ++round) link.barrier("barrier()");
    say(join(link.gather("gather()", own), ",") + " " +
        join(link.all_gather("all_gather()", own), ",") + " " +
        link.broadcast("broadcast()", own + "!", link.world_size() - 1));
  };
  ForkedJob three(3);
  three.start_all(program);
  EXPECT_EQ(three.wait(0), (Outcome{0, ",b,cc ,b,cc cc!\n"}));
  EXPECT_EQ(three.wait(1), (Outcome{0, " ,b,cc cc!\n"}));
  EXPECT_EQ(three.wait(2), (Outcome{0, " ,b,cc cc!\n"}));
  ForkedJob one(1);
  EXPECT_EQ(one.wait(one.start(0, program)), (Outcome{0, "  !\n"}));
}

TEST(JobLink, RankZeroAnswersEachRankAlone) {
  const auto program = [](JobLink& link) {
    const auto with_whole_node = [](const std::vector<std::string>& node) {
      std::vector<std::string> answers;
      for (const std::string& own : node) answers.push_back(own + " of " + join(node, ","));
      return answers;
    };
    const std::string own = std::to_string(link.rank());
    say(link.decide_by_node("deciding", own, with_whole_node));
    say(link.first_nonempty("asking", link.rank() >= 2 ? own : ""));
    say(link.first_nonempty("asking", ""));
  };
  ForkedJob job(4);
  for (int rank = 0; rank < 4; ++rank) {
    job.options.node_hint = rank == 1 ? "apart" : "";
    job.start(rank, program);
  }
  EXPECT_EQ(job.wait(0), (Outcome{0, "0 of 0,2,3\n2\n\n"}));
  EXPECT_EQ(job.wait(1), (Outcome{0, "1 of 1\n2\n\n"}));
  EXPECT_EQ(job.wait(2), (Outcome{0, "2 of 0,2,3\n2\n\n"}));
  EXPECT_EQ(job.wait(3), (Outcome{0, "3 of 0,2,3\n2\n\n"}));
  ForkedJob one(1);
  EXPECT_EQ(one.wait(one.start(0, program)), (Outcome{0, "0 of 0\n\n\n"}));
}

TEST(JobLink, CarriesMessagesFarLargerThanASocketsBuffer) {
  std::string large(24 << 20, 'x');
  for (std::size_t i = 0; i < large.size(); i += 4099) large[i] = static_cast<char>(i);
  ForkedJob job(3);
  job.start_all([&](JobLink& link) {
    say(link.broadcast("broadcast()", link.rank() == 1 ? large : "", 1) == large ? "same" : "not");
  });
  for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(job.wait(rank), (Outcome{0, "same\n"}));
}

TEST(JobLink, TheStoreWaitsForAKeyOnAnyThread) {
  for (const int world_size : {1, 3}) {
    ForkedJob job(world_size);
    job.start_all([&](JobLink& link) {
      std::jthread reader([&] { say(link.get(std::to_string((link.rank() + 1) % world_size))); });
      link.barrier("barrier()");
      link.put(std::to_string(link.rank()), "from " + std::to_string(link.rank()));
    });
    for (int rank = 0; rank < world_size; ++rank) {
      EXPECT_EQ(job.wait(rank).output, "from " + std::to_string((rank + 1) % world_size) + "\n");
    }
  }
}

TEST(JobLink, OneRanksStopSignalOrHintReachesAll) {
  for (const bool by_signal : {false, true}) {
    ForkedJob job(3);
    job.options.stop_signal = [&] { return by_signal && job.options.rank == 2 ? SIGTERM : 0; };
    job.start_all([&](JobLink& link) {
      if (!by_signal && link.rank() == 2) link.hint_stop();
      while (!link.stop_hinted()) std::this_thread::sleep_for(1ms);
    });
    for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(job.wait(rank), kQuietSuccess);
  }
}

TEST(JobLink, AfterTheFinishACollectiveIsAnErrorAndAFailureIsLocal) {
  ForkedJob job(2);
  job.start_all([](JobLink& link) {
    link.finish();
    if (link.rank() == 0) link.barrier("barrier()");
    link.fail("too late", 2);
  });
  EXPECT_THAT(job.wait(0), ends_with(1, HasSubstr("barrier() was called after the job had")));
  EXPECT_EQ(job.wait(1), (Outcome{2, on_this_host(1) + ": too late\nconcluded alone\n"}));
}

TEST(Watchdog, TheFirstErrorReachesEveryRankAndEchoesDoNot) {
  for (const int culprit : {0, 2}) {
    ForkedJob job(3);
    job.start_all([&](JobLink& link) {
      link.set_place(3, "training step", true);
      if (link.rank() == 1) link.fail_secondary("connection reset");
      if (link.rank() == culprit) link.fail("boom", 1);
      sleep_forever();
    });
    const Outcome expected{1, on_this_host(culprit) + " failed at step 3 (training step): boom\n"};
    for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(job.wait(rank), expected);
  }
}

TEST(Watchdog, RanksThatFailTogetherAgreeOnOneCause) {
  ForkedJob job(4);
  job.start_all([](JobLink& link) { link.fail("cause " + std::to_string(link.rank()), 2); });
  const Outcome first = job.wait(0);
  EXPECT_THAT(first, ends_with(2, HasSubstr("cause ")));
  for (int rank = 1; rank < 4; ++rank) EXPECT_EQ(job.wait(rank), first);
}

TEST(Watchdog, PublishesAPendingCrash) {
  ForkedJob job(2);
  job.start(0);
  job.options.pending_crash = [] { return "SIGSEGV"; };
  job.start(1, [](JobLink&) { sleep_forever(); });
  EXPECT_EQ(job.wait(0), (Outcome{1, on_this_host(1) + " failed at step 0 (start-up): SIGSEGV\n"}));
}

/// One rank gets `signal` at step 3, once a heartbeat has told of that step; the others wait.
ForkedJob::Program struck_at_step_3(int victim, int signal) {
  return [=](JobLink& link) {
    link.set_place(3, "training step", false);
    if (link.rank() == victim) {
      std::this_thread::sleep_for(600ms);
      (void)std::raise(signal);
    }
    link.barrier("barrier()");
  };
}

TEST(Watchdog, NamesAKilledRank) {
  ForkedJob lost_spoke(3, 600s);
  ForkedJob lost_hub(3, 600s);
  lost_spoke.start_all(struck_at_step_3(1, SIGKILL));
  lost_hub.start_all(struck_at_step_3(0, SIGKILL));
  const std::string ended = " ended unexpectedly at step 3 (training step)";
  for (const int rank : {0, 2}) {
    EXPECT_THAT(lost_spoke.wait(rank),
                ends_with(1, AllOf(HasSubstr(on_this_host(1) + ended), HasSubstr("SIGKILL"),
                                   Not(HasSubstr("concluded alone")))));
  }
  for (const int rank : {1, 2}) {
    EXPECT_THAT(lost_hub.wait(rank), ends_with(1, AllOf(HasSubstr(on_this_host(0) + ended),
                                                        HasSubstr("concluded alone"))));
  }
}

TEST(Watchdog, NamesAFrozenRank) {
  ForkedJob lost_spoke(3, 1.5s);
  ForkedJob lost_hub(3, 1.5s);
  lost_spoke.start_all(struck_at_step_3(1, SIGSTOP));
  lost_hub.start_all(struck_at_step_3(0, SIGSTOP));
  const std::string spoke = "pid " + std::to_string(lost_spoke.pid(1)) + " is silent rank 1";
  const std::string hub = "pid " + std::to_string(lost_hub.pid(0)) + " is silent rank 0";
  const std::string silent = " has not answered for 1.5 s; it was last seen at step 3 (training";
  for (const int rank : {0, 2}) {
    EXPECT_THAT(lost_spoke.wait(rank),
                ends_with(1, AllOf(HasSubstr(on_this_host(1) + silent),
                                   HasSubstr("ranks 0, 2 wait in barrier()"), HasSubstr(spoke))));
  }
  for (const int rank : {1, 2}) {
    EXPECT_THAT(lost_hub.wait(rank), ends_with(1, AllOf(HasSubstr(on_this_host(0) + silent),
                                                        HasSubstr("waits in barrier()"),
                                                        HasSubstr(hub + "\nconcluded alone"))));
  }
}

TEST(Watchdog, NamesAStalledRankOrAStuckEngine) {
  const auto program = [](int stalled_rank) {
    return [=](JobLink& link) {
      link.set_place(5, "loading data", true);
      if (link.rank() != stalled_rank) link.enter_collective("the gradient exchange");
      sleep_forever();
    };
  };
  ForkedJob alone(1, 1.5s);
  ForkedJob stalled(2, 1.5s);
  ForkedJob stuck(2, 1.5s);
  alone.start_all(program(0));
  stalled.start_all(program(1));
  stuck.start_all(program(-1));
  const std::string stall = " made no progress for 1.5 s at step 5 (loading data)";
  EXPECT_THAT(alone.wait(0), ends_with(1, HasSubstr(on_this_host(0) + stall)));
  for (const int rank : {0, 1}) {
    EXPECT_THAT(stalled.wait(rank), ends_with(1, AllOf(HasSubstr(on_this_host(1) + stall),
                                                       HasSubstr("waits in the gradient"))));
    EXPECT_THAT(stuck.wait(rank), ends_with(1, HasSubstr("ranks 0-1 wait in the gradient")));
  }
}

TEST(Watchdog, NamesDifferentCollectives) {
  const std::pair<ForkedJob::Program, std::string> cases[] = {
      {[](JobLink& link) { link.barrier("barrier()"); }, " waits in barrier()"},
      {[](JobLink& link) {
         link.enter_collective("the gradient exchange");
         sleep_forever();
       },
       " waits in the gradient exchange"}};
  for (const auto& [extra_call, doing] : cases) {
    ForkedJob job(3, 600s);
    for (int rank = 0; rank < 3; ++rank) job.start(rank, rank == 0 ? extra_call : nullptr);
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_THAT(job.wait(rank), ends_with(1, AllOf(HasSubstr(on_this_host(0) + doing),
                                                     HasSubstr("1-2 wait in the end of the"))));
    }
  }
  ForkedJob job(2, 600s);
  job.start_all([](JobLink& link) { link.broadcast("broadcast()", "", link.rank()); });
  EXPECT_THAT(job.wait(1), ends_with(1, HasSubstr("waits in broadcast() from rank 1")));
}

TEST(Watchdog, SlowWorkAndASuspendedJobAreNoFailures) {
  ForkedJob saving(2, 1.5s);
  ForkedJob preparing(2, 1.5s);
  ForkedJob suspended(2, 1.5s);
  saving.start_all([](JobLink& link) {
    link.set_place(9, "saving", true);
    for (int chunk = 0; link.rank() == 0 && chunk < 25; ++chunk) {
      std::this_thread::sleep_for(100ms);
      link.note_progress();
    }
  });
  const Path go_on = preparing.scratch / "go on";
  const auto rank_1_idles = [&](bool timed) {
    return [&go_on, timed](JobLink& link) {
      link.set_place(0, "preparing data", timed);
      say("running");
      if (link.rank() == 1) ForkedJob::eventually([&] { return exists(go_on); });
    };
  };
  preparing.start_all(rank_1_idles(false));
  suspended.start_all(rank_1_idles(true));
  for (const int rank : {0, 1}) suspended.await_output(rank, "running");
  for (const int rank : {0, 1}) suspended.signal(rank, SIGSTOP);

  EXPECT_EQ(saving.wait(1), kQuietSuccess);
  preparing.await_output(0, "warning");
  replace_file(go_on, "");
  suspended.signal(0, SIGCONT);
  std::this_thread::sleep_for(150ms);  // Long enough for rank 0 to judge before it hears anything.
  suspended.signal(1, SIGCONT);
  for (const int rank : {0, 1}) EXPECT_EQ(suspended.wait(rank), (Outcome{0, "running\n"}));
  EXPECT_EQ(preparing.wait(0),
            (Outcome{0,
                     "running\nwarning: still waiting in the end of the program after 1.5 s for "
                     "rank 1, with no sign of a failure\n  " +
                         on_this_host(1) + " is at step 0 (preparing data)\n"}));
}

}  // namespace
}  // namespace lockstep::testing
