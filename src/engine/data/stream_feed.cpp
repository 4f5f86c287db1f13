#include <fmt/format.h>
#include <lockstep/error.h>

#include <limits>

#include "engine/data/loader.h"
#include "engine/data/read_error.h"

namespace lockstep {
namespace {

constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max();

struct Piece {
  Batch batch;  ///< Empty if the stream had ended.
  StreamPlace place;
  bool ends_stream = false;
};

/// Cuts one rank's stream into pieces. It keeps one sample in hand, so that the last piece is known
/// to be the last and the ranks can end the epoch without an empty step.
class StreamReader {
 public:
  StreamReader(Stream& stream, const FeedOptions& options, std::int64_t limit)
      : stream_(stream), options_(options), limit_(limit) {}

  Piece read(std::int64_t count, SampleSeeds& seeds) {
    if (!std::exchange(opened_, true)) open(seeds);
    Piece piece;
    std::vector<Sample> samples;
    std::vector<std::int64_t> indices;
    while (in_hand_ && std::ssize(samples) < count) {
      samples.push_back(std::move(*in_hand_));
      indices.push_back(index_of(place_.samples++));
      if (std::ssize(samples) == count) place_.position = stream_.position();
      fetch(seeds);
    }
    if (!in_hand_ && std::ssize(samples) < count) place_.position = stream_.position();
    if (!samples.empty()) {
      piece.batch = stream_.collate(samples);
      if (options_.upload) options_.upload(piece.batch);
      piece.batch.indices = std::move(indices);
    }
    piece.place = place_;
    piece.ends_stream = !in_hand_;
    return piece;
  }

 private:
  /// As if the ranks' samples alternated in one dataset.
  [[nodiscard]] std::int64_t index_of(std::int64_t sample) const {
    return sample * options_.world_size + options_.rank;
  }

  void open(SampleSeeds& seeds) {
    seeds.begin_batch(options_.rank);
    stream_.start(options_.training_epoch.value_or(0), options_.rank, options_.world_size);
    const StreamPlace& saved = options_.stream_place;
    if (saved.position) {
      stream_.seek(*saved.position);
      place_ = saved;
    }
    for (fetch(seeds); place_.samples < saved.samples; fetch(seeds)) {
      if (!in_hand_) {
        throw UsageError(fmt::format("the stream ended after {} samples, but the checkpoint had "
                                     "read {} of it",
                                     place_.samples, saved.samples),
                         "resume with the same data");
      }
      ++place_.samples;
      options_.on_progress();
    }
  }

  void fetch(SampleSeeds& seeds) {
    in_hand_.reset();
    // Even past the limit, since this also seeds the collate that follows.
    Random random = seeds.for_sample(index_of(place_.samples));
    if (place_.samples >= limit_) return;
    try {
      in_hand_ = stream_.next(random);
    } catch (...) {
      rethrow_read_error(fmt::format("sample {} of this rank's stream", place_.samples));
    }
  }

  Stream& stream_;
  const FeedOptions& options_;
  std::int64_t limit_;
  bool opened_ = false;
  StreamPlace place_;
  std::optional<Sample> in_hand_;
};

class StreamFeed final : public Feed {
 public:
  StreamFeed(Stream& stream, FeedOptions options)
      : options_(std::move(options)),
        share_(part_of({0, options_.batching.global}, options_.rank, options_.world_size).size()),
        pieces_(options_.batching.micro_batches(share_)),
        slots_per_rank_(stream_slots_per_rank(options_.batching, options_.world_size)),
        place_(options_.stream_place),
        reader_(stream, options_,
                options_.batch_limit
                    ? divide_up(*options_.batch_limit * share_, options_.batching.batches_per_step)
                    : kEndless),
        loader_(stream, options_, std::min(options_.workers, 1), kEndless,
                [this](std::int64_t index, SampleSeeds& seeds) {
                  return reader_.read(part_of({0, share_}, index % pieces_, pieces_).size(), seeds);
                }) {}

  StepShape begin_step() override {
    piece_ = 0;
    return {.samples = options_.batching.global, .slots = slots_per_rank_ * options_.world_size};
  }

  [[nodiscard]] std::optional<MicroBatch> next() override {
    if (ended_ || piece_ == pieces_) return std::nullopt;
    Piece piece = loader_.next();
    ended_ = piece.ends_stream;
    place_ = std::move(piece.place);
    if (piece.batch.size() == 0) return std::nullopt;
    const std::int64_t slot = options_.rank * slots_per_rank_ + piece_++;
    return micro_batch_of(std::move(piece.batch), slot, ended_ || piece_ == pieces_, piece_ - 1);
  }

  [[nodiscard]] bool has_more() const override { return !ended_; }
  [[nodiscard]] StreamPlace place() const override { return place_; }

 private:
  FeedOptions options_;
  std::int64_t share_;
  std::int64_t pieces_;
  std::int64_t slots_per_rank_;
  std::int64_t piece_ = 0;
  bool ended_ = false;
  StreamPlace place_;
  StreamReader reader_;
  Loader<Piece> loader_;  // Last, so that its thread ends first.
};

}  // namespace

std::unique_ptr<Feed> open_stream_feed(Stream& stream, const FeedOptions& options) {
  if (options.batching.global < options.world_size) {
    throw UsageError(fmt::format("a global batch of {} leaves some of the {} ranks' streams unread",
                                 options.batching.global, options.world_size),
                     "use a global batch of at least one sample a rank");
  }
  return std::make_unique<StreamFeed>(stream, options);
}

}  // namespace lockstep
