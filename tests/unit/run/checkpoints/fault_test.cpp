#include "run/checkpoints/catalog.h"
#include "run/checkpoints/fragile_disk.h"
#include "run/checkpoints/samples.h"

namespace lockstep::testing {
namespace {

/// A story is told once for each kind of fault, each file system, and each call at which to strike.
struct FaultStory {
  std::function<void(const Path& directory, Disk&)> prepare;
  std::function<void(const Path& directory, Disk&)> act;
  /// `done` says that `act` returned normally.
  std::function<void(const Path& directory, bool done, Disk&)> verify;
};

/// False if the story ended before that call.
bool tell_with_fault(const FaultStory& story, Fault fault, bool plain, int calls) {
  SCOPED_TRACE(::testing::Message()
               << "fault " << static_cast<int>(fault) << ", plain " << plain << ", call " << calls);
  const Scratch scratch;
  const Path directory = resolve_path(scratch.path());
  FragileDisk sound(Fault::error, INT32_MAX, plain);
  story.prepare(directory, sound);
  FragileDisk disk(fault, calls, plain);
  bool done = false;
  try {
    story.act(directory, disk);
    done = true;
  } catch (const PowerCut&) {
    EXPECT_NE(fault, Fault::error);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), AllOf(HasSubstr(directory.string()), HasSubstr("No space left")));
    for (const std::string& name : list_names(directory)) {
      const bool link = type_of(directory / name) == std::filesystem::file_type::symlink;
      EXPECT_TRUE(link || !(name.starts_with(".staging-") || name.ends_with(".partial"))) << name;
    }
  }
  if (fault != Fault::error) disk.lose_unsynced();
  story.verify(directory, done, sound);
  return disk.struck();
}

void tell_with_every_fault(const FaultStory& story) {
  const Warnings hidden;
  for (const Fault fault : {Fault::error, Fault::cut, Fault::cut_and_reorder}) {
    for (const bool plain : {false, true}) {
      int calls = 0;
      while (tell_with_fault(story, fault, plain, calls)) ++calls;
      EXPECT_GE(calls, 5);
    }
  }
}

struct SaveStory {
  const char* name;
  std::vector<std::int64_t> stored;  ///< The first has the best score.
  bool newest_is_damaged = false;
  std::int64_t step = 0;  ///< The one being saved.
  bool for_requeue = false;
  std::int64_t resumes_before = 0;
};

class SaveWithFault : public ::testing::TestWithParam<SaveStory> {};

TEST_P(SaveWithFault, ResumesFromTheOldOrTheNewAndThenTidiesUp) {
  const SaveStory& story = GetParam();
  const Retention retention{.keep_last = 1};
  Checkpoint saved = checkpoint_at(story.step);
  saved.for_requeue = story.for_requeue;
  saved.trainer_json = R"({"new":true})";

  const auto prepare = [&](const Path& directory, Disk& disk) {
    CheckpointStore store(directory, {.keep_best = -1}, nullptr, &disk);
    for (const std::int64_t step : story.stored) store.save(checkpoint_at(step, step));
    store.wait();
    if (story.newest_is_damaged) flip_last_byte(store.last() / "optimizer.safetensors");
  };
  const auto act = [&](const Path& directory, Disk& disk) {
    CheckpointStore store(directory, retention, nullptr, &disk);
    static_cast<void>(store.load_newest());
    store.save(saved);
    store.wait();
  };
  const auto verify = [&](const Path& directory, bool done, Disk& disk) {
    CheckpointStore store(directory, retention, nullptr, &disk);
    const auto newest = store.load_newest();
    const bool is_new = newest && newest->checkpoint.trainer_json == saved.trainer_json;
    EXPECT_TRUE(is_new || !done);
    EXPECT_EQ(newest ? newest->checkpoint.step : 0, is_new ? story.step : story.resumes_before);
    int damaged = 0;
    for (CatalogEntry& entry : list_checkpoints(directory)) damaged += load_entry(entry) ? 0 : 1;
    EXPECT_LE(damaged, story.newest_is_damaged && !is_new ? 1 : 0);

    store.save(checkpoint_at(99));
    store.wait();
    std::vector<std::int64_t> left;
    for (const std::string& name : list_names(directory)) {
      if (name == "best" || name == "last") {
        EXPECT_EQ(read_checkpoint(directory / name).checkpoint.step,
                  name == "last" || story.stored.empty() ? 99 : story.stored.front());
      } else if (!name.starts_with(".set-aside-step")) {
        left.push_back(step_of_name(name).value_or(-1));
      }
    }
    std::vector<std::int64_t> expected = {99};
    if (!story.stored.empty()) expected.insert(expected.begin(), story.stored.front());
    EXPECT_EQ(left, expected);
  };
  tell_with_every_fault({prepare, act, verify});
}

INSTANTIATE_TEST_SUITE_P(Store, SaveWithFault,
                         ::testing::Values(SaveStory{"First", {}, false, 10, false, 0},
                                           SaveStory{"Next", {10, 20}, false, 30, false, 20},
                                           SaveStory{"SameStep", {10}, false, 10, false, 10},
                                           SaveStory{
                                               "SameStepForRequeue", {10, 20}, false, 20, true, 20},
                                           SaveStory{"OverDamage", {10, 20}, true, 20, false, 10},
                                           SaveStory{"PastDamage", {10, 20}, true, 30, false, 10},
                                           SaveStory{"Rewind", {10, 20, 30}, false, 15, false, 30}),
                         [](const auto& info) { return info.param.name; });

TEST(WriteCheckpointWithFault, KeepsAWholeCopy) {
  const auto write = [](std::int64_t step) {
    return [step](const Path& directory, Disk& disk) {
      write_checkpoint(directory / "mine", checkpoint_at(step), {}, &disk);
    };
  };
  const auto verify = [&](const Path& directory, bool done, Disk& disk) {
    if (is_taken(directory / "mine")) {
      EXPECT_THAT(read_checkpoint(directory / "mine").checkpoint.step, AnyOf(2, done ? 2 : 1));
    } else {  // Between two renames, which only a file system with no exchange needs.
      EXPECT_FALSE(done || disk.exchange(directory, directory));
      EXPECT_EQ(read_checkpoint(directory / "mine.swap-1").checkpoint.step, 2);
    }
    write(3)(directory, disk);
    EXPECT_EQ(read_checkpoint(directory / "mine").checkpoint.step, 3);
  };
  tell_with_every_fault({write(1), write(2), verify});
}

TEST(ReplaceStreamedWithFault, LeavesOldOrNewBytes) {
  const auto write = [](const char* text) {
    return [text](const Path& directory, Disk& disk) {
      replace_streamed(disk, directory / "file", [&](const ByteSink& sink) { sink(text); });
    };
  };
  tell_with_every_fault({write("old"), write("new"), [](const Path& directory, bool done, Disk&) {
                           EXPECT_THAT(bytes_of(directory / "file"),
                                       AnyOf("new", done ? "new" : "old"));
                         }});
}

}  // namespace
}  // namespace lockstep::testing
