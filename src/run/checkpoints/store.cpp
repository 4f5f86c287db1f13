#include "run/checkpoints/store.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "base/console.h"
#include "run/checkpoints/catalog.h"
#include "run/checkpoints/directory_writer.h"
#include "run/checkpoints/retention.h"
#include "run/io/file_io.h"

namespace lockstep {
namespace {

/// A thread that starts while one of these lives takes no signals but those of its own faults.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, &previous_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

/// Makes `manifest` the successor of the checkpoints that its step already has.
void succeed(const std::vector<CatalogEntry>& entries, Manifest& manifest) {
  for (const CatalogEntry& entry : entries) {
    if (!entry.manifest || entry.manifest->step != manifest.step) continue;
    const Manifest& old = *entry.manifest;
    manifest.revision = std::max(manifest.revision, std::min(old.revision, INT64_MAX - 1) + 1);
    // After a rewind, one step can come round again with other weights.
    const auto model = manifest.files.find(model_file_name);
    const bool same_weights =
        model != manifest.files.end() && model->second == old.files.at(model_file_name);
    const bool same_monitor = manifest.monitor.empty() || manifest.monitor == old.monitor;
    if (!manifest.score && old.score && same_weights && same_monitor) {
      manifest.monitor = old.monitor;
      manifest.score = old.score;
    }
  }
}

/// The whole checkpoints up to a step, oldest first.
struct Candidates {
  std::vector<const Path*> directories;
  std::vector<const Manifest*> manifests;

  Candidates(const std::vector<CatalogEntry>& entries, std::int64_t last_step) {
    for (const CatalogEntry& entry : entries) {
      if (!entry.manifest || !entry.damage.empty() || entry.step > last_step) continue;
      directories.push_back(&entry.directory);
      manifests.push_back(&*entry.manifest);
    }
  }
};

}  // namespace

struct CheckpointStore::Impl {
  Path directory;
  Retention retention;
  Progress on_progress;
  Disk* disk = nullptr;

  // These belong to the background thread while there is one.
  std::map<Path, std::string> passed_over;         ///< By `load_newest`, with the damage found.
  std::optional<std::vector<CatalogEntry>> known;  ///< What the last save left.
  Path best_known;
  mutable std::set<std::int64_t> scored_otherwise;  ///< Steps with a score by another metric.
  bool swept = false;
  std::exception_ptr failure;

  std::thread thread;
  std::atomic<double> background_seconds = 0;
  std::atomic<bool> failed = false;
  bool reported = false;
  std::mutex mutex;
  std::condition_variable idle;
  bool busy = false;  ///< Guarded by `mutex`.

  /// Scores a checkpoint by today's monitor, and drops what ranking does not need.
  void rescore(Manifest& manifest) const {
    if (!retention.monitor.empty() && manifest.monitor != retention.monitor) {
      if (manifest.score) scored_otherwise.insert(manifest.step);
      manifest.score = metric_measured_in(manifest.trainer_json, retention.monitor);
      manifest.monitor = retention.monitor;
    }
    std::string().swap(manifest.trainer_json);
  }

  [[nodiscard]] std::vector<CatalogEntry> list() const {
    std::vector<CatalogEntry> entries = list_checkpoints(directory, on_progress);
    for (CatalogEntry& entry : entries) {
      const auto found = passed_over.find(entry.directory);
      if (found != passed_over.end()) entry.damage = found->second;
      if (entry.manifest) rescore(*entry.manifest);
    }
    return entries;
  }

  void write(const Checkpoint& checkpoint, const std::function<void()>& before_commit) {
    DirectoryWriter writer(*disk, directory, on_progress);
    if (!std::exchange(swept, true)) writer.remove_stale();
    const bool only_adds = known && keeps_all(known->size() + 1) && is_taken(best_known) &&
                           known->back().step < checkpoint.step;
    std::vector<CatalogEntry> entries = only_adds ? std::move(*known) : list();
    known.reset();
    const std::string name = checkpoint_name(checkpoint.step, checkpoint.for_requeue);
    auto [manifest, displaced] = writer.publish(
        checkpoint, name, [&](Manifest& draft) { succeed(entries, draft); },
        [&] {
          if (before_commit) before_commit();
          set_aside_passed_over(writer, entries);
        });

    // The new checkpoint is durable, so others may go.
    for (CatalogEntry& entry : entries) {
      if (displaced && entry.directory == directory / name) entry.directory = *displaced;
    }
    rescore(manifest);
    entries.push_back({directory / name, checkpoint.step, std::move(manifest)});
    const Candidates candidates(entries, checkpoint.step);
    const RetentionPlan plan = plan_retention(candidates.manifests, retention);
    writer.point_link("last", directory / name);
    best_known = *candidates.directories[plan.best];
    writer.point_link("best", best_known);
    set_aside_ahead(writer, entries, checkpoint.step);
    writer.sync();
    for (std::size_t i = 0; i < plan.keep.size(); ++i) {
      // A new metric must have a value before it can displace the old one's best.
      const bool is_spared = !candidates.manifests[plan.best]->score &&
                             scored_otherwise.contains(candidates.manifests[i]->step);
      if (!plan.keep[i] && !is_spared) prune(writer, *candidates.directories[i]);
    }
    const bool kept_all =
        static_cast<std::size_t>(std::ranges::count(plan.keep, true)) == entries.size();
    if (kept_all) known = std::move(entries);
  }

  /// If none of `count` checkpoints is to go, a save need not read their manifests again. Before
  /// pruning it always does: a user may have removed the one that made another dispensable.
  [[nodiscard]] bool keeps_all(std::size_t count) const {
    return retention.keep_best < 0 || retention.keep_last < 0 ||
           std::cmp_less_equal(count, std::max(retention.keep_best, retention.keep_last));
  }

  /// Before the commit: behind a newer checkpoint, no restart would find their damage again.
  void set_aside_passed_over(DirectoryWriter& writer, std::vector<CatalogEntry>& entries) {
    const auto is_passed = [&](const auto& entry) { return passed_over.contains(entry.directory); };
    for (const CatalogEntry& entry : entries) {
      if (is_passed(entry)) writer.set_aside(entry.directory, "is damaged");
    }
    std::erase_if(entries, is_passed);
    passed_over.clear();
  }

  /// Oldest first, so that a crash on the way resumes from where the run was or from `step`.
  static void set_aside_ahead(DirectoryWriter& writer, const std::vector<CatalogEntry>& entries,
                              std::int64_t step) {
    for (const CatalogEntry& entry : entries) {
      if (entry.step >= step && !entry.damage.empty()) {
        writer.set_aside(entry.directory, "is damaged");
      } else if (entry.step > step) {
        writer.set_aside(entry.directory,
                         fmt::format("is ahead of the run, which went back to step {}", step));
      }
    }
  }

  /// An old checkpoint that will not go is no reason to end a run.
  static void prune(DirectoryWriter& writer, const Path& old) {
    try {
      writer.discard(old);
    } catch (const Error& error) {
      console::warn(fmt::format("could not prune {}: {}", old.string(), cause_of(error)));
    }
  }

  void set_busy(bool now) {
    const std::scoped_lock lock(mutex);
    busy = now;
    idle.notify_all();
  }
};

CheckpointStore::CheckpointStore(Path directory, Retention retention,
                                 std::function<void()> on_progress, Disk* disk)
    : impl_(std::make_unique<Impl>()) {
  impl_->directory = std::move(directory);
  impl_->retention = std::move(retention);
  impl_->on_progress = std::move(on_progress);
  impl_->disk = disk != nullptr ? disk : &real_disk();
}

CheckpointStore::~CheckpointStore() {
  const bool reported = impl_->reported;
  try {
    wait();
  } catch (const std::exception& error) {
    if (!reported) console::warn("the last checkpoint was not saved: " + cause_of(error));
  } catch (...) {
    if (!reported) console::warn("the last checkpoint was not saved");
  }
}

std::optional<StoredCheckpoint> CheckpointStore::load_newest() {
  wait();
  std::vector<CatalogEntry> entries = list_checkpoints(impl_->directory, impl_->on_progress);
  if (entries.empty()) return std::nullopt;
  auto newest = load_last_whole(entries, impl_->on_progress);
  if (!newest) {
    throw Error(describe_unusable(impl_->directory, entries),
                "restore one from a copy; or, to start from step 0, use another --run-dir");
  }
  impl_->known.reset();
  impl_->passed_over.clear();
  for (auto entry = entries.rbegin(); entry->directory != newest->directory; ++entry) {
    impl_->passed_over[entry->directory] = entry->damage;
  }
  return newest;
}

Path CheckpointStore::save(Checkpoint checkpoint, std::function<void()> before_commit) {
  wait();
  Path directory = impl_->directory / checkpoint_name(checkpoint.step, checkpoint.for_requeue);
  auto work = [impl = impl_.get(), checkpoint = std::move(checkpoint),
               before_commit = std::move(before_commit)] {
    try {
      impl->write(checkpoint, before_commit);
      timespec used{};
      ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
      impl->background_seconds =
          static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
    } catch (...) {
      impl->failure = std::current_exception();
      impl->failed.store(true, std::memory_order_release);
    }
    impl->set_busy(false);
  };
  impl_->set_busy(true);
  try {
    const SignalsBlocked blocked;
    impl_->thread = std::thread(std::move(work));
  } catch (const std::system_error& error) {
    impl_->set_busy(false);
    throw Error(
        fmt::format("cannot start a thread to save {}: {}", directory.string(), error.what()),
        "raise the limit on processes (ulimit -u) or on memory");
  }
  return directory;
}

void CheckpointStore::wait() {
  if (impl_->thread.joinable()) impl_->thread.join();
  check();
}

void CheckpointStore::check() {
  if (!impl_->failed.load(std::memory_order_acquire)) return;
  impl_->reported = true;
  std::rethrow_exception(impl_->failure);
}

double CheckpointStore::background_seconds() const { return impl_->background_seconds; }

void CheckpointStore::drain(double seconds) noexcept {
  constexpr double day = 86400;  // Any longer, and the clock's count could overflow.
  std::unique_lock lock(impl_->mutex);
  impl_->idle.wait_for(lock, std::chrono::duration<double>(std::min(seconds, day)),
                       [&] { return !impl_->busy; });
}

void CheckpointStore::rank_again() {
  wait();
  DirectoryWriter writer(*impl_->disk, impl_->directory, impl_->on_progress);
  if (!std::exchange(impl_->swept, true)) writer.remove_stale();
  if (const Path found = best(); !found.empty()) writer.point_link("best", found);
}

Path CheckpointStore::best() const {
  const std::vector<CatalogEntry> entries = impl_->list();
  const Candidates candidates(entries, INT64_MAX);
  if (candidates.directories.empty()) return {};
  const Retention all{.keep_best = -1, .higher_is_better = impl_->retention.higher_is_better};
  return *candidates.directories[plan_retention(candidates.manifests, all).best];
}

Path CheckpointStore::last() const {
  const std::vector<CatalogEntry> entries = impl_->list();
  const Candidates candidates(entries, INT64_MAX);
  return candidates.directories.empty() ? Path() : *candidates.directories.back();
}

}  // namespace lockstep
