#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <future>

#include "run/checkpoints/catalog.h"
#include "run/checkpoints/samples.h"

namespace lockstep::testing {
namespace {

class Store : public ::testing::Test {
 protected:
  /// Starts as a new process would, and returns the step that it resumes from.
  std::int64_t restart(const Retention& retention = {}) {
    store.emplace(directory, retention, nullptr);
    const auto newest = store->load_newest();
    return newest ? newest->checkpoint.step : 0;
  }

  void save(Checkpoint checkpoint) {
    store->save(std::move(checkpoint));
    store->wait();
  }

  Path at(std::int64_t step) const { return directory / checkpoint_name(step, false); }

  std::vector<std::int64_t> steps() const {
    std::vector<std::int64_t> found;
    for (const CatalogEntry& entry : list_checkpoints(directory)) found.push_back(entry.step);
    return found;
  }

  std::string link(const char* name) const {
    return std::filesystem::read_symlink(directory / name).string();
  }

  Scratch run;
  Path directory = run / "checkpoints";
  Warnings warnings;
  std::optional<CheckpointStore> store{std::in_place, directory, Retention{}, nullptr};
};

TEST_F(Store, ReadsBackWhatItSaved) {
  EXPECT_FALSE(store->load_newest());
  EXPECT_EQ(store->best(), Path());
  EXPECT_THAT(list_names(run.path()), IsEmpty());

  Checkpoint saved = checkpoint_at(120, 0.1 + 0.2);
  saved.for_requeue = true;
  EXPECT_EQ(store->save(saved), directory / "hpc_ckpt-step-000000120");
  store->wait();
  EXPECT_THAT(list_names(directory), ElementsAre("best", "hpc_ckpt-step-000000120", "last"));
  for (const Path& path : {directory / "last", directory, run.path()}) {
    const Checkpoint read = read_checkpoint(path).checkpoint;
    EXPECT_EQ(std::tie(read.step, read.epoch, read.for_requeue, read.monitor, read.score),
              std::tie(saved.step, saved.epoch, saved.for_requeue, saved.monitor, saved.score));
    EXPECT_EQ(read.trainer_json, saved.trainer_json);
    EXPECT_EQ(contents(read.files.at("optimizer")), contents(saved.files.at("optimizer")));
  }
}

TEST_F(Store, SavesInTheBackgroundWithSignalsBlocked) {
  std::promise<void> reached;
  std::promise<void> release;
  sigset_t blocked;
  store->save(checkpoint_at(1), [&] {
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    reached.set_value();
    release.get_future().wait();
  });
  reached.get_future().wait();
  store->check();
  store->drain(0.001);
  EXPECT_THAT(steps(), IsEmpty());
  release.set_value();
  store->drain(INFINITY);
  EXPECT_THAT(steps(), ElementsAre(1));
  EXPECT_TRUE(sigismember(&blocked, SIGTERM));
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_FALSE(sigismember(&blocked, SIGTERM));
  store->wait();
}

TEST_F(Store, KeepsTheNewestAndTheBestAcrossRestarts) {
  save(checkpoint_at(1));
  save(checkpoint_at(2, NAN));
  EXPECT_EQ(link("best"), "step-000000002");
  save(checkpoint_at(3, 0.5));
  save(checkpoint_at(4, 0.5));
  EXPECT_EQ(restart(), 4);
  save(checkpoint_at(5, -INFINITY));
  save(checkpoint_at(6, 0.7));
  save(checkpoint_at(7, {}, ""));
  EXPECT_THAT(steps(), ElementsAre(3, 6, 7));
  EXPECT_EQ(link("best"), "step-000000003");
  EXPECT_EQ(link("last"), "step-000000007");
  EXPECT_EQ(store->best(), at(3));
  EXPECT_EQ(store->last(), at(7));
  EXPECT_EQ(warnings.take(), "");
}

TEST_F(Store, ComparesOnlyTheCurrentMonitor) {
  save(checkpoint_at(1, 9.0));
  restart({.keep_last = 0, .keep_best = 2, .higher_is_better = true});
  std::int64_t step = 1;
  for (const double score : {0.6, 0.2, 0.8, 0.1}) save(checkpoint_at(++step, score, "accuracy"));
  EXPECT_THAT(steps(), ElementsAre(2, 4, 5));
  EXPECT_EQ(store->best(), at(4));
  restart({.keep_last = 1, .keep_best = -1});
  save(checkpoint_at(6));
  EXPECT_THAT(steps(), ElementsAre(2, 4, 5, 6));
}

TEST_F(Store, SavingAStepAgainLeavesOneDirectoryAndKeepsItsScore) {
  Checkpoint again = checkpoint_at(5);
  save(again);
  save(checkpoint_at(5, 0.25));
  again.for_requeue = true;
  save(again);
  EXPECT_THAT(list_names(directory), ElementsAre("best", "hpc_ckpt-step-000000005", "last"));
  EXPECT_EQ(read_checkpoint(directory / "best").checkpoint.score, 0.25);

  again.files = checkpoint_at(6).files;  // The score was not of these weights.
  save(again);
  EXPECT_EQ(read_checkpoint(directory / "best").checkpoint.score, std::nullopt);
}

TEST_F(Store, PassesOverDamageAndThenSetsItAside) {
  restart({.keep_last = 4});
  for (const int step : {1, 2, 3, 4}) save(checkpoint_at(step, -step));
  flip_last_byte(at(2) / "optimizer.safetensors");
  flip_last_byte(at(3) / "model.safetensors");
  std::filesystem::resize_file(at(4) / "model.safetensors", 30);
  const auto before = list_names(directory);
  EXPECT_EQ(restart(), 1);
  EXPECT_THAT(warnings.take(),
              AllOf(HasSubstr("step-000000004 is damaged: model.safetensors has 30 bytes"),
                    HasSubstr("step-000000002 is damaged: optimizer.safetensors does not match")));
  EXPECT_EQ(list_names(directory), before);
  EXPECT_EQ(store->best(), at(1));
  EXPECT_EQ(store->last(), at(1));

  save(checkpoint_at(3));
  EXPECT_THAT(warnings.take(), HasSubstr("it is now .set-aside-step-000000004"));
  EXPECT_THAT(
      list_names(directory),
      ElementsAre(".set-aside-step-000000002", ".set-aside-step-000000003",
                  ".set-aside-step-000000004", "best", "last", "step-000000001", "step-000000003"));
  EXPECT_EQ(store->last(), at(3));
  EXPECT_EQ(restart(), 3);
}

TEST_F(Store, NeverStartsOverWhenAllAreDamaged) {
  for (const int step : {1, 2}) save(checkpoint_at(step));
  std::filesystem::remove(at(1) / "manifest.json");
  flip_last_byte(at(2) / "model.safetensors");
  EXPECT_THAT(refusal_of<Error>([&] { restart(); }),
              AllOf(HasSubstr("step-000000001: cannot read"), HasSubstr("step-000000002: model")));
  EXPECT_THAT(steps(), ElementsAre(1, 2));
  EXPECT_THAT(refusal_of([&] { return read_checkpoint(at(1)); }), HasSubstr("is damaged"));
}

TEST_F(Store, ARewindSetsLaterCheckpointsAside) {
  for (const int step : {10, 20, 30}) save(checkpoint_at(step, -step));
  save(checkpoint_at(25, 1.0));
  EXPECT_THAT(warnings.take(), HasSubstr("step-000000030 is ahead of the run"));
  EXPECT_EQ(link("best"), "step-000000020");
  EXPECT_EQ(restart(), 25);
  EXPECT_EQ(read_checkpoint(directory / ".set-aside-step-000000030").checkpoint.step, 30);
}

TEST_F(Store, RefusesANewerFormatOutright) {
  for (const int step : {1, 2}) save(checkpoint_at(step));
  overwrite(at(2) / "manifest.json", R"({"format_version": 2})");
  EXPECT_THAT(refusal_of([&] { restart(); }), HasSubstr("step-000000002 has format version 2"));
  EXPECT_THAT(refusal_of([&] { save(checkpoint_at(2)); }), HasSubstr("format version 2"));
  EXPECT_THAT(list_names(directory),
              ElementsAre("best", "last", "step-000000001", "step-000000002"));
}

TEST_F(Store, DeletesOnlyWhatItWrote) {
  const Scratch outside;
  write_checkpoint(outside / "kept", checkpoint_at(1));
  save(checkpoint_at(2));
  for (const char* name : {"step-000000001", ".staging-x", ".pruned-x", "step-000000002/link"}) {
    std::filesystem::create_directory_symlink(outside / "kept", directory / name);
  }
  run.write("checkpoints/step-000000002/notes.txt", "mine");
  run.write("checkpoints/step-2/model.safetensors", "mine");
  run.write("checkpoints/.staging-step-000000009/model.safetensors", "stale");
  restart({.keep_last = 1});
  save(checkpoint_at(3));
  EXPECT_EQ(read_checkpoint(outside / "kept").checkpoint.step, 1);
  EXPECT_THAT(list_names(directory),
              ElementsAre(".pruned-x", ".set-aside-pruned-step-000000002", "best", "last",
                          "step-000000001", "step-000000003", "step-2"));
  EXPECT_THAT(list_names(directory / ".set-aside-pruned-step-000000002"),
              ElementsAre("link", "notes.txt"));
}

TEST_F(Store, ResumesACopyWhoseLinksBecameDirectories) {
  write_checkpoint(at(1), checkpoint_at(1));
  write_checkpoint(directory / "last", checkpoint_at(1));
  EXPECT_EQ(restart(), 1);
  save(checkpoint_at(2));
  EXPECT_EQ(link("last"), "step-000000002");
}

TEST_F(Store, AFileSizeLimitSurfacesAndSpoilsNothing) {
  save(checkpoint_at(1));
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{20, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  store->save(checkpoint_at(2));
  store->drain(60);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_THAT(refusal_of<Error>([&] { store->check(); }),
              HasSubstr("step-000000002/model.safetensors: File too large"));
  EXPECT_THROW(store->save(checkpoint_at(3)), Error);
  EXPECT_THAT(list_names(directory), ElementsAre("best", "last", "step-000000001"));
  EXPECT_EQ(restart(), 1);
}

TEST_F(Store, RefusesToSaveWhatCouldNotBeResumed) {
  Checkpoint no_model = checkpoint_at(1);
  no_model.files.erase("model");
  Checkpoint escaping = checkpoint_at(1);
  escaping.files["../x"] = {};
  Checkpoint no_record = checkpoint_at(1);
  no_record.trainer_json = "[]";
  for (const Checkpoint& checkpoint : {no_model, escaping, no_record}) {
    EXPECT_THAT(refusal_of<Error>([&] { write_checkpoint(run / "mine", checkpoint); }),
                HasSubstr("cannot save"));
  }
  EXPECT_THAT(list_names(run.path()), IsEmpty());
}

TEST(WriteCheckpoint, ReplacesOnlyACheckpoint) {
  const Scratch scratch;
  make_directories(scratch / "mine");
  write_checkpoint(scratch / "mine/", checkpoint_at(1));
  scratch.write("mine/notes.txt", "kept");
  Checkpoint smaller = checkpoint_at(2);
  smaller.files.erase("optimizer");
  write_checkpoint(scratch / "mine", smaller);
  EXPECT_EQ(read_checkpoint(scratch / "mine").checkpoint.step, 2);
  EXPECT_THAT(list_names(scratch.path()), ElementsAre("mine"));
  EXPECT_THAT(list_names(scratch / "mine"),
              ElementsAre("manifest.json", "model.safetensors", "notes.txt"));

  const Path file = scratch.write("site/manifest.json", "{}");
  for (const Path& taken : {file, file.parent_path()}) {
    EXPECT_THAT(refusal_of([&] { write_checkpoint(taken, smaller); }),
                HasSubstr("not a checkpoint"));
  }
  EXPECT_EQ(bytes_of(file), "{}");
}

}  // namespace
}  // namespace lockstep::testing
