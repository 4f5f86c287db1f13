#include <fmt/format.h>
#include <lockstep/error.h>

#include <span>

#include "base/hash.h"
#include "engine/data/epoch_order.h"
#include "engine/data/loader.h"
#include "engine/data/read_error.h"
#include "engine/data/seeding.h"

namespace lockstep {
namespace {

EpochOrder order_of(const Dataset& dataset, const FeedOptions& options) {
  if (!options.training_epoch) return EpochOrder::sequential();
  const std::int64_t epoch = options.repeats_order ? 0 : *options.training_epoch;
  const std::uint64_t key = derive_seed({options.seed, kSeedOrder, epoch});
  std::vector<double> weights = dataset.sampling_weights();
  if (weights.empty()) {
    return options.shuffle ? EpochOrder::shuffled(key, dataset.size()) : EpochOrder::sequential();
  }
  if (std::ssize(weights) != dataset.size()) {
    throw UsageError(fmt::format("the dataset has {} samples but {} sampling weights",
                                 dataset.size(), weights.size()),
                     "return one weight for each sample");
  }
  return EpochOrder::weighted(key, std::move(weights));
}

Range positions_left(const Dataset& dataset, const FeedOptions& options) {
  std::int64_t end = dataset.size();
  if (options.batch_limit) end = std::min(end, options.batching.samples_in(*options.batch_limit));
  return {std::min(options.consumed, end), end};
}

/// Gathering a few rows in memory takes less time than handing them over from another thread.
int loader_threads(const Dataset& dataset, const FeedOptions& options) {
  constexpr std::int64_t kFewBytes = std::int64_t{1} << 18U;
  if (typeid(dataset) != typeid(TensorDataset) || dataset.size() == 0 || options.upload) {
    return options.workers;
  }
  Random unused(0);
  const Sample row = dataset.get(0, unused);
  const auto bytes_of = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.numel() * tensor.element_size() : 0;
  };
  std::int64_t bytes = bytes_of(row.input) + bytes_of(row.target);
  for (const auto& entry : row.extra) bytes += bytes_of(entry.second);
  return bytes * options.batching.micro <= kFewBytes ? 0 : options.workers;
}

class DatasetFeed final : public Feed {
 public:
  DatasetFeed(const Dataset& dataset, FeedOptions options)
      : dataset_(dataset),
        options_(std::move(options)),
        order_(order_of(dataset, options_)),
        positions_(positions_left(dataset, options_)),
        steps_(divide_up(positions_.size(), options_.batching.global)),
        usual_slots_(my_slots(0)),
        last_slots_(my_slots(steps_ - 1)),
        reads_before_last_step_(std::max<std::int64_t>(steps_ - 1, 0) * std::ssize(usual_slots_)),
        loader_(dataset, options_, loader_threads(dataset, options_),
                reads_before_last_step_ + std::ssize(last_slots_),
                [this](std::int64_t index, SampleSeeds& seeds) { return read(index, seeds); }) {}

  StepShape begin_step() override {
    const std::int64_t samples = positions_of(step_++).size();
    slots_left_ = step_ < steps_ ? usual_slots_ : last_slots_;
    return {.samples = samples, .slots = options_.batching.slot_count(samples)};
  }

  [[nodiscard]] std::optional<MicroBatch> next() override {
    if (slots_left_.empty()) return std::nullopt;
    const Slot slot = slots_left_.front();
    slots_left_ = slots_left_.subspan(1);
    return micro_batch_of(loader_.next(), slot.number, slots_left_.empty(), slot.round);
  }

  [[nodiscard]] bool has_more() const override { return step_ < steps_; }

 private:
  [[nodiscard]] Range positions_of(std::int64_t step) const {
    const std::int64_t begin = positions_.begin + step * options_.batching.global;
    return {begin, std::min(positions_.end, begin + options_.batching.global)};
  }

  [[nodiscard]] std::vector<Slot> my_slots(std::int64_t step) const {
    if (steps_ == 0) return {};
    return options_.batching.slots_of(options_.rank, options_.world_size,
                                      positions_of(step).size());
  }

  /// The positions of this rank's micro-batch number `index`.
  [[nodiscard]] Range positions_of_read(std::int64_t index) const {
    const bool is_last_step = index >= reads_before_last_step_;
    const std::int64_t step = is_last_step ? steps_ - 1 : index / std::ssize(usual_slots_);
    const Slot& slot = is_last_step ? last_slots_[index - reads_before_last_step_]
                                    : usual_slots_[index % std::ssize(usual_slots_)];
    const std::int64_t first = positions_of(step).begin;
    return {first + slot.samples.begin, first + slot.samples.end};
  }

  Batch read(std::int64_t index, SampleSeeds& seeds) const {
    const Range mine = positions_of_read(index);
    std::vector<std::int64_t> indices(mine.size());
    for (std::int64_t i = 0; i < mine.size(); ++i) indices[i] = order_.sample_at(mine.begin + i);
    seeds.begin_batch(mine.begin);
    try {
      const auto random_for = [&](std::size_t i) {
        return seeds.for_sample(mine.begin + static_cast<std::int64_t>(i));
      };
      Batch batch = options_.upload ? dataset_.get_packed_batch(indices, random_for)
                                    : dataset_.get_batch(indices, random_for);
      if (options_.upload) options_.upload(batch);
      batch.indices = std::move(indices);
      return batch;
    } catch (...) {
      rethrow_read_error(fmt::format("the batch that starts with sample {}", indices.front()));
    }
  }

  const Dataset& dataset_;
  FeedOptions options_;
  EpochOrder order_;
  Range positions_;
  std::int64_t steps_;
  std::vector<Slot> usual_slots_;
  std::vector<Slot> last_slots_;  // The last step may be short, and this rank's share of it larger.
  std::int64_t reads_before_last_step_;
  std::int64_t step_ = 0;
  std::span<const Slot> slots_left_;
  Loader<Batch> loader_;  // Last, so that its threads end first.
};

}  // namespace

std::unique_ptr<Feed> open_dataset_feed(const Dataset& dataset, const FeedOptions& options) {
  return std::make_unique<DatasetFeed>(dataset, options);
}

}  // namespace lockstep
