#pragma once
#include <functional>
#include <memory>
#include <optional>

#include "engine/data/feed.h"
#include "engine/data/prefetcher.h"
#include "engine/data/private_generator.h"
#include "engine/data/seeding.h"

namespace lockstep {

/// Hands out samples' generators, on the training thread or on a loader thread.
class SampleSeeds {
 public:
  SampleSeeds(const FeedOptions& options, bool on_training_thread)
      : generators_(options.generators),
        seed_(options.seed),
        epoch_(options.training_epoch.value_or(-1)) {
    if (!on_training_thread) private_generator_.emplace();
  }

  /// These also seed the global generator, or what stands in for it on a loader thread.
  void begin_batch(std::int64_t position);
  [[nodiscard]] Random for_sample(std::int64_t position);
  [[nodiscard]] bool global_generator_drawn() const;

 private:
  void seed_libtorch(SeedUse use, std::int64_t position);

  const GlobalGenerators& generators_;
  std::int64_t seed_;
  std::int64_t epoch_;
  std::optional<PrivateGenerator> private_generator_;
  bool drawn_ = false;
};

void warn_of_global_generator();

/// Reads items 0 to `count` - 1 in order, ahead of time where that is safe.
///
/// A source's first item is read on the training thread. If that drew from the global generator,
/// all are, since such a source may seed it or draw on a GPU too. Draws in later items alone get
/// the same numbers on any thread, from a PrivateGenerator.
template <typename Item>
class Loader {
 public:
  using Read = std::function<Item(std::int64_t index, SampleSeeds& seeds)>;

  Loader(const Source& source, const FeedOptions& options, int threads, std::int64_t count,
         Read read)
      : options_(options),
        threads_(source.needs_training_thread() ? 0 : threads),
        count_(count),
        read_(std::move(read)) {}

  [[nodiscard]] Item next() {
    bool* const is_vetted = options_.is_vetted;
    if (!prefetcher_ && threads_ > 1 && is_vetted != nullptr && *is_vetted) start_threads();
    if (prefetcher_) return prefetcher_->next();
    const c10::NoGradGuard no_grad;
    SampleSeeds seeds(options_, true);
    Item item = read_(taken_++, seeds);
    if (threads_ > 0 && seeds.global_generator_drawn()) {
      warn_of_global_generator();
      threads_ = 0;
    }
    if (threads_ > 0 && is_vetted != nullptr) *is_vetted = true;
    if (threads_ > 0) start_threads();
    return item;
  }

 private:
  void start_threads() {
    PrivateGenerator::install();
    const auto read = [this](std::int64_t index) {
      SampleSeeds seeds(options_, false);
      return read_(index, seeds);
    };
    prefetcher_ = std::make_unique<Prefetcher<Item>>(read, taken_, count_, threads_,
                                                     threads_ * options_.prefetch_factor);
  }

  const FeedOptions& options_;
  int threads_;
  std::int64_t count_;
  Read read_;
  std::int64_t taken_ = 0;
  std::unique_ptr<Prefetcher<Item>> prefetcher_;
};

[[nodiscard]] std::unique_ptr<Feed> open_dataset_feed(const Dataset& dataset,
                                                      const FeedOptions& options);
[[nodiscard]] std::unique_ptr<Feed> open_stream_feed(Stream& stream, const FeedOptions& options);

/// The most micro-batches that one rank takes from its stream in a step.
[[nodiscard]] inline std::int64_t stream_slots_per_rank(const Batching& batching, int world_size) {
  return batching.micro_batches(divide_up(batching.global, world_size));
}

}  // namespace lockstep
