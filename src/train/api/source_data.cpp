#include "train/api/source_data.h"

#include "engine/data/upload.h"

namespace lockstep {
namespace {

class SourceData final : public DataSource {
 public:
  SourceData(std::shared_ptr<Source> source, c10::Device device)
      : source_(std::move(source)),
        dataset_(dynamic_cast<const Dataset*>(source_.get())),
        device_(device) {}

  [[nodiscard]] std::optional<std::int64_t> size() const override {
    return dataset_ == nullptr ? std::nullopt : std::optional(dataset_->size());
  }
  [[nodiscard]] std::string fingerprint() const override {
    return dataset_ == nullptr ? "" : dataset_->fingerprint();
  }
  [[nodiscard]] std::string contents_digest() const override {
    return dataset_ == nullptr ? "" : dataset_->contents_digest();
  }
  [[nodiscard]] std::unique_ptr<Feed> open(const FeedOptions& options) override {
    FeedOptions own = options;
    own.is_vetted = &is_vetted_;
    return open_feed_on(device_, *source_, std::move(own));
  }

 private:
  std::shared_ptr<Source> source_;
  const Dataset* dataset_;  // Null for a stream.
  c10::Device device_;
  bool is_vetted_ = false;
};

}  // namespace

DataSources data_sources_of(const Sources& sources, c10::Device device) {
  DataSources all;
  for (const auto& source : sources.all())
    all.push_back(std::make_shared<SourceData>(source, device));
  return all;
}

}  // namespace lockstep
