#include "engine/data/upload.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "engine/torch_compat/streams.h"

namespace lockstep {
namespace {

template <typename Visit>
void for_each_tensor(Batch& batch, const Visit& visit) {
  if (batch.input.defined()) visit(batch.input);
  if (batch.target.defined()) visit(batch.target);
  for (auto& entry : batch.extra) {
    if (entry.second.defined()) visit(entry.second);
  }
}

/// Any thread. Leaves alone what is on the device already, and sparse tensors, which cannot be
/// handed from one stream to another.
void start_copies(Batch& batch, c10::Stream stream) {
  const c10::StreamGuard guard(stream);
  for_each_tensor(batch, [&](at::Tensor& tensor) {
    if (!tensor.is_cpu() || tensor.layout() != at::kStrided) return;
    const bool can_pin = tensor.is_non_overlapping_and_dense();
    tensor = (can_pin ? tensor.pin_memory() : tensor).to(stream.device(), /*non_blocking=*/true);
  });
}

class UploadingFeed final : public Feed {
 public:
  UploadingFeed(std::unique_ptr<Feed> feed, const Dataset* dataset, c10::Stream copies)
      : feed_(std::move(feed)), dataset_(dataset), copies_(copies) {}

  StepShape begin_step() override { return feed_->begin_step(); }
  [[nodiscard]] bool has_more() const override { return feed_->has_more(); }
  [[nodiscard]] StreamPlace place() const override { return feed_->place(); }

  [[nodiscard]] std::optional<MicroBatch> next() override {
    std::optional<MicroBatch> micro = feed_->next();
    if (!micro) return micro;
    const c10::Stream compute = torch_compat::current_stream(copies_.device());
    c10::Event copied(copies_.device_type());
    copied.record(copies_);
    copied.block(compute);
    for_each_tensor(batch_in(*micro), [&](at::Tensor& tensor) {
      if (tensor.layout() == at::kStrided) {
        // Or the allocator would hand its memory to a later copy while a kernel still reads it.
        tensor.record_stream(compute);
      } else {
        tensor = tensor.to(compute.device());
      }
    });
    if (dataset_ != nullptr) dataset_->unpack(batch_in(*micro));
    return micro;
  }

 private:
  std::unique_ptr<Feed> feed_;
  const Dataset* dataset_;  // Null for a stream.
  c10::Stream copies_;
};

}  // namespace

std::unique_ptr<Feed> open_feed_on(c10::Device device, Source& source, FeedOptions options) {
  if (device.is_cpu()) return open_feed(source, options);
  // One for the process, since the allocator caches memory stream by stream.
  static const c10::Stream copies = torch_compat::side_stream(device);
  options.upload = [](Batch& batch) { start_copies(batch, copies); };
  return std::make_unique<UploadingFeed>(open_feed(source, options),
                                         dynamic_cast<const Dataset*>(&source), copies);
}

}  // namespace lockstep
