#include "cluster/link/job_link.h"
#include "engine/comm/engine.h"

namespace lockstep {
namespace {

class TwoLevelEngine final : public Engine {
 public:
  TwoLevelEngine(JobLink& link, std::unique_ptr<Engine> node, std::string address)
      : link_(link), address_(std::move(address)), node_(std::move(node)) {
    if (me().local_rank == 0) {
      leaders_ = make_gloo_engine(link, "leaders", me().node, link.node_count(), address_);
    }
  }

  [[nodiscard]] bool overlaps() const override { return false; }
  void start_all_reduce(const at::Tensor& values) override { started_.emplace_back(values, false); }
  void start_compressed_all_reduce(const at::Tensor& values) override {
    started_.emplace_back(values, true);
  }

  void finish_all_reduces() override {
    const auto tensors = std::exchange(started_, {});
    // One crosses the network while the next is summed.
    for (const auto& [values, compressed] : tensors) {
      node_->start_all_reduce(values);
      node_->finish_all_reduces();
      if (!leaders_) continue;
      compressed ? leaders_->start_compressed_all_reduce(values)
                 : leaders_->start_all_reduce(values);
    }
    if (leaders_) leaders_->finish_all_reduces();
    for (const auto& entry : tensors) node_->broadcast(entry.first, 0);
  }

  void broadcast(const at::Tensor& values, int root) override {
    // Rank 0 is the first of the first node, which saves fetching the list.
    const Member source = root == 0 ? Member{} : link_.members()[root];
    if (me().node == source.node) node_->broadcast(values, source.local_rank);
    if (leaders_) leaders_->broadcast(values, source.node);
    if (me().node != source.node) node_->broadcast(values, 0);
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    if (!everyone_) {  // A connection between every two ranks, which most jobs never need.
      everyone_ = make_gloo_engine(link_, "everyone", link_.rank(), link_.world_size(), address_);
    }
    everyone_->all_to_all(sends, receives);
  }

 private:
  [[nodiscard]] const Member& me() const { return link_.self(); }

  JobLink& link_;
  std::string address_;
  std::unique_ptr<Engine> node_;
  std::unique_ptr<Engine> leaders_;
  std::unique_ptr<Engine> everyone_;
  std::vector<std::pair<at::Tensor, bool>> started_;
};

}  // namespace

std::unique_ptr<Engine> make_two_level_engine(JobLink& link, std::unique_ptr<Engine> node,
                                              const std::string& address) {
  return std::make_unique<TwoLevelEngine>(link, std::move(node), address);
}

}  // namespace lockstep
