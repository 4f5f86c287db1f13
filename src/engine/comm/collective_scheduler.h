#pragma once
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace lockstep {

class Group;

/// Lets a rank start a collective from inside a step, where the others may be anywhere: in another
/// layer, in a micro-batch that they skip, or finished, having had no samples.
///
/// Before each such collective the ranks tell each other what they need, on the host, and all carry
/// out the earliest need together. A rank that has finished serves the others until they have too.
/// So no pattern of control flow can hang, at the price of one small all-reduce a collective.
class CollectiveScheduler {
 public:
  enum Topic : std::uint8_t {
    // Carried out as soon as any rank asks.
    kGatherBlock,
    kReduceBucket,
    // Carried out once for all ranks that ask in their micro-batches of the same round.
    kBatchNorm,
    kGatherBatch,
    kManualStep,
    kTopicCount
  };
  using Amounts = std::array<std::int64_t, 2>;

  /// What is being carried out.
  struct Operation {
    std::int64_t subject = 0;  ///< Which block, say. Ranks that name different ones do not meet.
    std::int64_t number = 0;   ///< Counts the operations carried out, alike on all ranks.
    std::vector<std::optional<Amounts>> askers;  ///< By rank: what each said, if it asked.
  };
  /// Runs on every rank, whether or not it asked.
  using Service = std::function<void(const Operation&)>;

  explicit CollectiveScheduler(Group& group) : group_(group) {}

  /// All ranks must offer the same topics. An empty `service` withdraws one.
  void offer(Topic topic, Service service) { services_.at(topic) = std::move(service); }
  /// Whether any topic is on offer. Only then need ranks drain.
  [[nodiscard]] bool has_topics() const;

  /// Before each micro-batch. Rounds ascend until `drain`.
  void begin_round(std::int64_t round);
  /// Whether this rank is in a micro-batch, and so may ask.
  [[nodiscard]] bool in_round() const { return round_.has_value(); }
  /// Returns when the service has run for this request, and for any earlier ones of other ranks.
  void ask(Topic topic, std::int64_t subject, Amounts amounts = {});
  /// Collective. Serves the other ranks until all have called this.
  void drain();
  /// For a rank that an exception has taken out of its micro-batch.
  void abandon_round() { round_.reset(); }

 private:
  struct Request;
  /// Carries out the earliest request of all ranks. Returns whether that was `mine`, or all ranks
  /// have finished.
  bool run_earliest(const Request& mine);

  Group& group_;
  std::array<Service, kTopicCount> services_;
  std::optional<std::int64_t> round_;
  std::int64_t asked_in_round_ = 0;
  std::int64_t carried_out_ = 0;
};

}  // namespace lockstep
