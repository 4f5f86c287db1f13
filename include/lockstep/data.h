#pragma once
#include <ATen/core/Tensor.h>
#include <lockstep/random.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

using NamedTensors = std::map<std::string, at::Tensor>;

/// Any of the tensors may be left undefined.
struct Sample {
  at::Tensor input{};
  at::Tensor target{};
  NamedTensors extra{};  ///< Masks, boxes, a second input.
};

/// The samples that one call of a step sees. Never empty.
struct Batch {
  at::Tensor input{};
  at::Tensor target{};
  NamedTensors extra{};
  std::vector<std::int64_t> indices{};  ///< Each sample's index. Set by the Trainer.
  int dataloader_idx = 0;               ///< Which of several validation or test sets.

  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(indices.size()); }
  /// One of `extra`. Throws Error, listing the names that exist.
  [[nodiscard]] const at::Tensor& operator[](const std::string& name) const;
};

/// What a Trainer reads: a Dataset or a Stream.
class Source {
 public:
  virtual ~Source() = default;
  /// Joins samples into a batch; by default, stacks each tensor. Runs on loader threads.
  [[nodiscard]] virtual Batch collate(const std::vector<Sample>& samples) const;
  /// True keeps all reading on the training thread, with LibTorch's global generator seeded for
  /// each sample. Needed where reading is not thread-safe, or draws from that generator.
  [[nodiscard]] virtual bool needs_training_thread() const { return false; }

 private:
  Source() = default;
  friend class Dataset;
  friend class Stream;
};

/// Samples by index. Every rank holds the same dataset, and the Trainer deals it out.
/// `get` is called from several threads at once.
class Dataset : public Source {
 public:
  [[nodiscard]] virtual std::int64_t size() const = 0;
  [[nodiscard]] virtual Sample get(std::int64_t index, Random& random) const = 0;

  /// Override to read many samples at once. `random_for(i)` gives the generator of `indices[i]`.
  [[nodiscard]] virtual Batch get_batch(std::span<const std::int64_t> indices,
                                        const std::function<Random(std::size_t)>& random_for) const;
  /// Called in place of get_batch for a GPU. Override both to send less than the batch, such as
  /// pixels as bytes: `unpack` gets this one's result on the GPU, and makes it what get_batch
  /// gives.
  [[nodiscard]] virtual Batch get_packed_batch(
      std::span<const std::int64_t> indices,
      const std::function<Random(std::size_t)>& random_for) const {
    return get_batch(indices, random_for);
  }
  virtual void unpack(Batch& /*batch*/) const {}
  /// One weight a sample makes each training epoch draw size() samples with replacement.
  [[nodiscard]] virtual std::vector<double> sampling_weights() const { return {}; }
  /// A short text that changes when the content does. Ranks, and a run and its resume, must agree
  /// on it and on size().
  [[nodiscard]] virtual std::string fingerprint() const { return {}; }
  /// The same for what only reading can tell, such as a sample of the files' bytes. Rank 0 calls it
  /// once for each fit, and a run and its resume must agree on it.
  [[nodiscard]] virtual std::string contents_digest() const { return {}; }
};

/// Rows of tensors in memory.
class TensorDataset : public Dataset {
 public:
  /// Throws UsageError unless all defined tensors have the same number of rows.
  explicit TensorDataset(at::Tensor input, at::Tensor target = {}, NamedTensors extra = {});

  [[nodiscard]] std::int64_t size() const override { return size_; }
  [[nodiscard]] Sample get(std::int64_t index, Random& random) const override;
  /// Gathers the rows at once, unless this is a subclass, which may have its own get or collate.
  [[nodiscard]] Batch get_batch(
      std::span<const std::int64_t> indices,
      const std::function<Random(std::size_t)>& random_for) const override;
  [[nodiscard]] std::string fingerprint() const override;

 private:
  Sample rows_;
  std::int64_t size_ = -1;
};

/// Samples of unknown number. Each rank reads its own share, on one thread at a time, and an epoch
/// ends when all ranks' shares have.
class Stream : public Source {
 public:
  /// Goes to the start of this rank's share.
  virtual void start(std::int64_t epoch, int rank, int world_size) = 0;
  /// Nothing at the end.
  [[nodiscard]] virtual std::optional<Sample> next(Random& random) = 0;

  /// Where the stream is, for a checkpoint. With none, a resume reads up to its place again.
  [[nodiscard]] virtual std::optional<std::string> position() const { return std::nullopt; }
  /// Called after `start` with what `position` returned.
  virtual void seek(const std::string& /*position*/) {}
};

/// One or more sources, as in `data` or `{first, second}`. References must outlive their use.
class Sources {
 public:
  // NOLINTBEGIN(google-explicit-constructor): these conversions are the interface.
  Sources() = default;
  Sources(Source& source) : all_{std::shared_ptr<Source>(std::shared_ptr<void>(), &source)} {}
  template <std::derived_from<Source> Derived>
  Sources(std::shared_ptr<Derived> source) {
    if (source) all_.push_back(std::move(source));
  }
  Sources(std::initializer_list<Sources> several) {
    for (const Sources& one : several) all_.insert(all_.end(), one.all_.begin(), one.all_.end());
  }
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const std::vector<std::shared_ptr<Source>>& all() const { return all_; }

 private:
  std::vector<std::shared_ptr<Source>> all_;
};

enum class Stage : std::uint8_t { kFit, kValidate, kTest, kPredict };

/// A task's data, with the steps that get it ready.
class DataModule {
 public:
  virtual ~DataModule() = default;
  /// Downloads and unpacks. Runs on one rank of each node while the others wait.
  virtual void prepare_data() {}
  /// Opens the data, on every rank.
  virtual void setup(Stage /*stage*/) {}
  [[nodiscard]] virtual Sources train_dataloader() { return {}; }
  [[nodiscard]] virtual Sources val_dataloader() { return {}; }
  [[nodiscard]] virtual Sources test_dataloader() { return {}; }
  [[nodiscard]] virtual Sources predict_dataloader() { return {}; }
};

}  // namespace lockstep
