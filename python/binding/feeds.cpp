#include "binding/feeds.h"

#include <ATen/ops/from_blob.h>

#include <array>
#include <numeric>

#include "engine/data/dealer.h"

namespace lockstep::python {
namespace {

/// A batch's first index and its number of samples, which is 0 if there is no batch.
using Loaded = std::pair<std::int64_t, std::int64_t>;

MicroBatch stand_in_for(Loaded loaded) {
  MicroBatch micro{.indices = std::vector<std::int64_t>(std::max<std::int64_t>(loaded.second, 1))};
  std::iota(micro.indices.begin(), micro.indices.end(), loaded.first);
  return micro;
}

std::int64_t batches_a_round(const Batching& batching) {
  return batching.global / batching.batches_per_step;
}

/// Tells Python where the batch that it has just loaded stands.
void place_batch(py::handle data, const MicroBatch& micro, std::int64_t batch_idx,
                 bool ends_epoch) {
  call_method(data, "place", batch_idx, micro.is_filler, micro.ends_step,
              micro.ends_step && ends_epoch);
}

/// For loaders whose batches have one order for the whole job.
class DealtFeed final : public Feed {
 public:
  DealtFeed(py::handle data, const FeedOptions& options, std::int64_t size, bool deterministic)
      : data_(data),
        a_round_(batches_a_round(options.batching)),
        usual_size_(call_method<std::int64_t>(data, "unit")),
        dealer_{.batches = {options.consumed,
                            std::min(size, options.batch_limit.value_or(size) * a_round_)},
                .per_step = options.batching.global,
                .rank = options.rank,
                .world_size = options.world_size,
                .in_runs = deterministic} {
    call_method(data, "open_dealt", options.training_epoch, dealer_);
  }

  StepShape begin_step() override {
    if (!has_more()) return {};
    batches_ = dealer_.batches_of(step_);
    turns_ = dealer_.turns_of(step_++);
    taken_ = 0;
    return {.samples = batches_.size() * usual_size_, .slots = batches_.size()};
  }

  [[nodiscard]] std::optional<MicroBatch> next() override {
    if (taken_ == std::ssize(turns_)) return std::nullopt;
    const Turn& turn = turns_[taken_];
    MicroBatch micro = stand_in_for(call_method<Loaded>(data_, "load"));
    micro.slot = turn.slot;
    micro.round = taken_++;
    micro.ends_step = taken_ == std::ssize(turns_);
    micro.is_filler = turn.is_filler;
    place_batch(data_, micro, turn.number / a_round_, !has_more());
    return micro;
  }

  [[nodiscard]] bool has_more() const override { return step_ < dealer_.steps(); }
  [[nodiscard]] std::optional<Consumed> consumed() const override {
    return Consumed{batches_.size(), divide_up(batches_.size(), a_round_)};
  }

 private:
  py::handle data_;
  std::int64_t a_round_;
  std::int64_t usual_size_;
  Dealer dealer_;
  std::int64_t step_ = 0;
  Range batches_;
  std::vector<Turn> turns_;
  std::int64_t taken_ = 0;
};

/// For loaders that give each rank batches of its own. At each turn the ranks tell each other what
/// they have, so that they end the step and the epoch together.
class StreamedFeed final : public Feed {
 public:
  StreamedFeed(py::handle data, const FeedOptions& options, Group& group)
      : data_(data),
        group_(group),
        a_round_(batches_a_round(options.batching) / group.size()),
        a_step_(options.batching.global / group.size()),
        turn_(options.consumed / group.size()),
        limit_(options.batch_limit ? std::optional(*options.batch_limit * a_round_)
                                   : std::nullopt) {
    call_method(data, "open_stream", options.training_epoch, turn_, limit_);
  }

  StepShape begin_step() override {
    first_turn_ = turn_;
    in_hand_ = take();
    if (!in_hand_) return {};
    return {.samples = samples_ * a_step_, .slots = a_step_ * group_.size()};
  }

  [[nodiscard]] std::optional<MicroBatch> next() override {
    if (in_hand_) return std::exchange(in_hand_, std::nullopt);
    if (std::optional<MicroBatch> micro = take()) return micro;
    call_method(data_, "abandon");  // A loader had fewer batches than its length.
    return MicroBatch{};
  }

  [[nodiscard]] bool has_more() const override { return has_more_; }
  [[nodiscard]] std::optional<Consumed> consumed() const override {
    return Consumed{(turn_ - first_turn_) * group_.size(),
                    divide_up(turn_ - first_turn_, a_round_)};
  }

 private:
  std::optional<MicroBatch> take() {
    const auto loaded = call_method<Loaded>(data_, "load");
    const bool has_batch = loaded.second > 0;
    std::array<double, 3> said = {has_batch ? 1.0 : 0.0, static_cast<double>(loaded.second),
                                  call_method<bool>(data_, "has_next") ? 1.0 : 0.0};
    group_.all_reduce("counting the ranks' batches", at::from_blob(said.data(), {3}, at::kDouble));
    has_more_ = said[2] > 0;
    if (said[0] == 0) return std::nullopt;
    if (said[0] < group_.size()) call_method(data_, "lend", has_batch);
    samples_ = static_cast<std::int64_t>(said[1]);

    MicroBatch micro = stand_in_for(loaded);
    micro.round = turn_ - first_turn_;
    micro.slot = micro.round * group_.size() + group_.rank();
    micro.is_filler = !has_batch;
    micro.ends_step = (turn_ + 1) % a_step_ == 0 || !has_more_;
    place_batch(data_, micro, turn_++ / a_round_, !has_more_);
    return micro;
  }

  py::handle data_;
  Group& group_;
  std::int64_t a_round_;  // These four count one rank's turns.
  std::int64_t a_step_;
  std::int64_t turn_;
  std::optional<std::int64_t> limit_;
  std::int64_t first_turn_ = 0;
  std::int64_t samples_ = 0;  // Of the last turn, on all ranks.
  bool has_more_ = true;
  std::optional<MicroBatch> in_hand_;
};

class TrainingSource final : public DataSource {
 public:
  TrainingSource(py::handle data, const Rank& rank, bool deterministic)
      : data_(data), rank_(rank), deterministic_(deterministic) {}

  [[nodiscard]] std::optional<std::int64_t> size() const override {
    return call_method<std::optional<std::int64_t>>(data_, "size");
  }
  [[nodiscard]] std::int64_t unit() const override {
    return call_method<std::int64_t>(data_, "unit");
  }
  [[nodiscard]] std::string description() const override {
    return call_method<std::string>(data_, "description");
  }
  [[nodiscard]] std::string contents_digest() const override {
    return call_method<std::string>(data_, "contents_digest");
  }
  [[nodiscard]] std::unique_ptr<Feed> open(const FeedOptions& options) override {
    if (const auto batches = size())
      return std::make_unique<DealtFeed>(data_, options, *batches, deterministic_);
    return std::make_unique<StreamedFeed>(data_, options, rank_.group);
  }

 private:
  py::handle data_;
  const Rank& rank_;
  bool deterministic_;
};

/// The whole pass is one step, and a batch's slot is the same on any number of ranks.
class EvaluationFeed final : public Feed {
 public:
  explicit EvaluationFeed(py::handle loop) : loop_(loop) {}

  StepShape begin_step() override {
    has_begun_ = true;
    return {};
  }
  [[nodiscard]] std::optional<MicroBatch> next() override {
    const auto loaded =
        call_method<std::optional<std::pair<std::int64_t, std::int64_t>>>(loop_, "load");
    if (!loaded) return std::nullopt;
    return MicroBatch{.indices = {0}, .slot = loaded->first, .round = loaded->second};
  }
  [[nodiscard]] bool has_more() const override { return !has_begun_; }

 private:
  py::handle loop_;
  bool has_begun_ = false;
};

class EvaluationSource final : public DataSource {
 public:
  EvaluationSource(py::handle loop, std::string description)
      : loop_(loop), description_(std::move(description)) {}

  [[nodiscard]] std::optional<std::int64_t> size() const override { return std::nullopt; }
  [[nodiscard]] std::string description() const override { return description_; }
  [[nodiscard]] std::unique_ptr<Feed> open(const FeedOptions& /*options*/) override {
    return std::make_unique<EvaluationFeed>(loop_);
  }

 private:
  py::handle loop_;
  std::string description_;
};

}  // namespace

std::shared_ptr<DataSource> training_source(py::handle data, const Rank& rank, bool deterministic) {
  return std::make_shared<TrainingSource>(data, rank, deterministic);
}

std::shared_ptr<DataSource> evaluation_source(py::handle loop, std::string description) {
  return std::make_shared<EvaluationSource>(loop, std::move(description));
}

void bind_feeds(py::module_& module) {
  py::class_<Dealer>(module, "Dealer")
      .def("steps", &Dealer::steps)
      .def("numbers_of", [](const Dealer& dealer, std::int64_t step) {
        std::vector<std::int64_t> numbers;
        for (const Turn& turn : dealer.turns_of(step)) numbers.push_back(turn.number);
        return numbers;
      });
}

}  // namespace lockstep::python
