#pragma once
#include <lockstep/data.h>

#include <any>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/data/batching.h"
#include "engine/data/seeding.h"

namespace lockstep {

/// How far one rank has read its stream.
struct StreamPlace {
  std::int64_t samples = 0;
  std::optional<std::string> position;  ///< The stream's own, if it offers one.
};

struct FeedOptions {
  Batching batching;
  int rank = 0;
  int world_size = 1;
  std::int64_t seed = 0;
  GlobalGenerators generators;
  /// Unset for evaluation, which reads in order, with the same random numbers every time.
  std::optional<std::int64_t> training_epoch;
  bool shuffle = false;
  bool repeats_order = false;  ///< Every epoch then has the first one's.
  std::optional<std::int64_t> batch_limit;
  int workers = 0;
  int prefetch_factor = 2;
  std::int64_t consumed = 0;  ///< A dataset resumes after this many samples of all ranks.
  StreamPlace stream_place;   ///< A stream resumes here.
  std::function<void()> on_progress = [] {};  ///< Called while a stream is replayed.
  /// Set for a GPU. Called on the thread that read a batch, which a dataset then gives packed.
  std::function<void(Batch&)> upload{};
  /// Kept from pass to pass: whether the source is known to leave the global generator alone.
  bool* is_vetted = nullptr;
};

struct MicroBatch {
  std::any contents;                  ///< Only the feed and the model know its type.
  std::vector<std::int64_t> indices;  ///< Of its samples.
  std::int64_t slot = 0;              ///< Its index among the step's micro-batches on all ranks.
  bool ends_step = false;             ///< It is this rank's last of the step.
  std::int64_t round = 0;             ///< Ranks' micro-batches of the same round run side by side.
  /// It repeats `slot` on a rank that has no batch of its own, and counts for nothing.
  bool is_filler = false;

  [[nodiscard]] std::int64_t size() const { return std::ssize(indices); }
};

/// For the feeds of Datasets and Streams, whose contents are a Batch.
[[nodiscard]] MicroBatch micro_batch_of(Batch batch, std::int64_t slot, bool ends_step,
                                        std::int64_t round);
[[nodiscard]] inline Batch& batch_in(MicroBatch& micro) {
  return std::any_cast<Batch&>(micro.contents);
}

struct StepShape {
  std::int64_t samples = 0;  ///< On all ranks. For a stream, the most there can be.
  std::int64_t slots = 0;    ///< Micro-batches on all ranks, likewise.
};

/// How far a step has moved the position.
struct Consumed {
  std::int64_t samples = 0;
  std::int64_t batches = 0;
};

/// One rank's share of one pass over a source. Only a guest model's may communicate.
class Feed {
 public:
  virtual ~Feed() = default;
  virtual StepShape begin_step() = 0;
  /// Nothing once this rank's share of the step is used up. Throws what reading threw.
  [[nodiscard]] virtual std::optional<MicroBatch> next() = 0;
  /// Whether another step would hold anything: for any rank of a dataset, for this rank of a
  /// stream.
  [[nodiscard]] virtual bool has_more() const = 0;
  [[nodiscard]] virtual StreamPlace place() const { return {}; }
  /// After a step, for a feed whose positions do not count single samples.
  [[nodiscard]] virtual std::optional<Consumed> consumed() const { return std::nullopt; }
};

[[nodiscard]] std::unique_ptr<Feed> open_feed(Source& source, const FeedOptions& options);

/// The most slots that any step over so many `samples` has. Their number is unset for a stream.
[[nodiscard]] std::int64_t most_slots(std::optional<std::int64_t> samples, const Batching& batching,
                                      int world_size);

}  // namespace lockstep
