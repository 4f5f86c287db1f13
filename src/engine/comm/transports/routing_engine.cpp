#include "engine/comm/engine.h"

namespace lockstep {
namespace {

class RoutingEngine final : public Engine {
 public:
  RoutingEngine(std::unique_ptr<Engine> host, std::unique_ptr<Engine> gpu)
      : host_(std::move(host)), gpu_(std::move(gpu)) {}

  [[nodiscard]] bool overlaps() const override { return (gpu_ ? gpu_ : host_)->overlaps(); }

  void start_all_reduce(const at::Tensor& values) override {
    engine_for(values).start_all_reduce(carried(values));
  }
  void start_compressed_all_reduce(const at::Tensor& values) override {
    engine_for(values).start_compressed_all_reduce(carried(values));
  }
  void finish_all_reduces() override {
    host_->finish_all_reduces();
    if (gpu_) gpu_->finish_all_reduces();
    copy_back();
  }

  void broadcast(const at::Tensor& values, int root) override {
    engine_for(values).broadcast(carried(values), root);
    copy_back();
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    if (is_direct(sends[0])) return engine_for(sends[0]).all_to_all(sends, receives);
    std::vector<at::Tensor> outgoing;
    std::vector<at::Tensor> incoming;
    for (const at::Tensor& tensor : sends) outgoing.push_back(tensor.cpu());
    for (const at::Tensor& tensor : receives) incoming.push_back(carried(tensor));
    host_->all_to_all(outgoing, incoming);
    copy_back();
  }

  Wait start_reduce_scatter(const at::Tensor& whole, const at::Tensor& part) override {
    return is_direct(whole) ? engine_for(whole).start_reduce_scatter(whole, part) : Wait();
  }
  Wait start_all_gather(const at::Tensor& whole, const at::Tensor& part) override {
    return is_direct(whole) ? engine_for(whole).start_all_gather(whole, part) : Wait();
  }
  bool is_held_by_peers() override { return gpu_ && gpu_->is_held_by_peers(); }

 private:
  [[nodiscard]] bool is_direct(const at::Tensor& tensor) const { return tensor.is_cpu() || gpu_; }
  [[nodiscard]] Engine& engine_for(const at::Tensor& tensor) const {
    return tensor.is_cpu() || !gpu_ ? *host_ : *gpu_;
  }

  /// The tensor itself, or a copy on the host whose values copy_back returns to it.
  at::Tensor carried(const at::Tensor& tensor) {
    return is_direct(tensor) ? tensor : copies_.emplace_back(tensor, tensor.cpu()).second;
  }
  void copy_back() {
    // Unseen by autograd, which may have saved a rank's own part of a gather.
    for (const auto& [tensor, copy] : std::exchange(copies_, {}))
      tensor.variable_data().copy_(copy);
  }

  std::unique_ptr<Engine> host_;
  std::unique_ptr<Engine> gpu_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

}  // namespace

std::unique_ptr<Engine> make_routing_engine(std::unique_ptr<Engine> host,
                                            std::unique_ptr<Engine> gpu) {
  return std::make_unique<RoutingEngine>(std::move(host), std::move(gpu));
}

}  // namespace lockstep
