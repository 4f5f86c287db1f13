#include <gmock/gmock.h>
#include <lockstep/error.h>

#include <random>

#include "base/console.h"
#include "fake_model.h"
#include "support/scratch.h"
#include "thread_ranks.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Runs `body` on a single rank.
void alone(FakeModel& model, const Path& directory, const std::function<void(FakeFit&)>& body) {
  console::set_quiet(true);
  on_thread_ranks(1, [&](Group& group) {
    FakeFit fit(group, model, directory);
    body(fit);
  });
}

TEST(FitLoop, CallsTheHooksInOrder) {
  FakeModel model;
  std::vector<std::string> calls;
  model.on_hook = [&](Hook hook) { calls.emplace_back(name_of(hook) + 3); };
  alone(model, {}, [](FakeFit& fit) {
    fit.plan.limits.max_epochs = 1;
    fit.plan.batches.global_batch_size = 8;
    fit.fit();
  });
  EXPECT_THAT(calls, ElementsAre("fit_start", "train_start", "train_epoch_start",
                                 "train_batch_start", "before_optimizer_step", "train_batch_end",
                                 "validation_epoch_start", "validation_epoch_end", "validation_end",
                                 "train_epoch_end", "monitor", "train_end", "fit_end"));
  EXPECT_EQ(model.controls, nullptr);
  EXPECT_TRUE(model.training);
}

TEST(FitLoop, StopsAnywhereAndOnAnyRanksChangeNoBit) {
  console::set_quiet(true);
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&](int low, int high) {
      return low + static_cast<int>(random() % (high - low + 1));
    };
    const int samples = draw(5, 20);
    const FitPlan plan{.limits = {.max_epochs = 3,
                                  .val_check_interval = std::int64_t{draw(1, 3)},
                                  .check_val_every_n_epoch = 0},
                       .batches = {.global_batch_size = draw(2, 6),
                                   .micro_batch_size = draw(1, 3),
                                   .deterministic = true},
                       .step = {.clipping = Clipping{.limit = 0.5}, .deterministic = true}};

    // The mean and the metrics, if the fit was not interrupted in its hook number `stop`.
    const auto train = [&](const Path& directory, int ranks, int stop) {
      std::optional<std::pair<double, Metrics>> result;
      on_thread_ranks(ranks, [&](Group& group) {
        FakeModel model;
        FakeFit fit(group, model, directory);
        fit.plan = plan;
        fit.inputs.train = {std::make_shared<Numbers>(samples)};
        model.on_hook = [&, hooks = 0](Hook /*hook*/) mutable {
          if (++hooks == stop && group.rank() == ranks - 1) fit.interrupt();
        };
        if (fit.fit().interruption || group.rank() != 0) return;
        result = {model.mean.item<double>(), fit.log.latest().latest};
      });
      return result;
    };
    const Scratch scratch;
    const auto unbroken = train(scratch / "unbroken", 1, 0);
    EXPECT_EQ(unbroken.value().second.at("samples"), 7);
    EXPECT_FALSE(train(scratch / "run", draw(1, 3), draw(3, 9)));
    for (int start = 0; start < 2; ++start) (void)train(scratch / "run", draw(1, 3), draw(3, 15));
    EXPECT_EQ(train(scratch / "run", draw(1, 3), 0), unbroken) << "seed " << seed;
  }
}

TEST(FitLoop, RefusesAChangedOptimizerUnlessThatIsAccepted) {
  const Scratch scratch;
  FakeModel first;
  alone(first, scratch.path(), [](FakeFit& fit) { fit.fit(); });
  const auto resume = [&](const std::set<std::string>& accepted) {
    FakeModel model;
    model.optimizer = SGD{.lr = 0, .momentum = 0.5};
    alone(model, scratch.path(), [&](FakeFit& fit) {
      fit.plan.limits.max_epochs = 3;
      fit.plan.accepted_changes = accepted;
      if (!accepted.empty()) return void(fit.fit());
      EXPECT_THAT([&] { fit.fit(); }, ThrowsMessage<UsageError>(HasSubstr("the optimizer was")));
    });
    return model.mean.item<double>();
  };
  EXPECT_EQ(resume({}), 0);
  EXPECT_EQ(resume({"optimizer"}), first.mean.item<double>());
}

TEST(FitLoop, ReadsItsLimitsAgainEachEpoch) {
  FakeModel model;
  alone(model, {}, [&](FakeFit& fit) {
    model.on_hook = [&](Hook hook) {
      if (hook == Hook::kTrainEpochStart && fit.position.epoch == 1) fit.plan.limits.max_epochs = 4;
    };
    fit.fit();
    EXPECT_EQ(fit.position.epoch, 4);
  });
}

TEST(FitLoop, HoldsAStopBackUntilTheLeastSteps) {
  FakeModel model;
  model.on_hook = [&](Hook hook) {
    if (hook == Hook::kTrainStart) model.controls->request_stop();
  };
  alone(model, {}, [&](FakeFit& fit) {
    fit.plan.limits.min_steps = 3;
    fit.fit();
    EXPECT_EQ(fit.position.step, 3);
  });
}

/// Finds the least loss from two gradients, as a line search would.
struct Secant : FakeModel {
  [[nodiscard]] bool reruns_closure() const override { return true; }
  void optimizer_step(const Closure& closure, const std::function<void()>& /*update*/) override {
    const auto gradient_at = [&](double value) {
      mean.detach().fill_(value);
      closure();
      return mean.grad().item<double>();
    };
    const double at_0 = gradient_at(0);
    const double at_1 = gradient_at(1);
    mean.detach().fill_(at_0 / (at_0 - at_1));
  }
};

TEST(FitLoop, LetsAModelRunTheClosureAgainAndUpdateItself) {
  console::set_quiet(true);
  on_thread_ranks(2, [](Group& group) {
    Secant model;
    FakeFit fit(group, model, {});
    fit.plan.limits.max_steps = 1;
    fit.plan.batches.micro_batch_size = 1;
    fit.fit();
    EXPECT_NEAR(model.mean.item<double>(), (std::sin(1) + std::sin(2) + std::sin(3)) / 4, 1e-12);
  });
}

TEST(FitLoop, LetsAModelReplaceBackwardAndClipping) {
  struct Overriding : FakeModel {
    void backward(const at::Tensor& loss, double /*factor*/,
                  const std::function<void()>& /*usual*/) override {
      loss.mul(0).add(mean.sum()).backward();
    }
    void clip_gradients(const std::function<void()>& /*usual*/) override { mean.grad().mul_(3); }
  } model;
  alone(model, {}, [](FakeFit& fit) {
    fit.plan.limits.max_steps = 1;
    fit.plan.step.clipping = Clipping{.limit = 1e-9};
    fit.fit();
  });
  EXPECT_NEAR(model.mean.item<double>(), -0.3, 1e-12);
}

}  // namespace
}  // namespace lockstep::testing
