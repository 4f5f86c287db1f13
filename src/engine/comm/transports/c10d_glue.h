#pragma once
#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cluster/link/job_link.h"

/// What the engines on c10d's back ends share.
namespace lockstep {

/// Only the watchdog can tell a slow rank from a lost one.
inline constexpr std::chrono::days kNeverGiveUp{20};

/// Gloo and NCCL swap their addresses through the job's link, and need only set, get and wait.
class LinkStore final : public c10d::Store {
 public:
  LinkStore(JobLink& link, std::string prefix) : link_(link), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    link_.put(prefix_ + key, std::string(value.begin(), value.end()));
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const std::string value = link_.get(prefix_ + key);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds&) override {
    wait(keys);
  }
  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<LinkStore>(link_, prefix_);
  }
  /// NCCL's monitor polls for other ranks' errors, which travel on the link instead.
  bool check(const std::vector<std::string>&) override { return false; }
  int64_t add(const std::string&, int64_t) override { unsupported(); }
  bool deleteKey(const std::string&) override { unsupported(); }
  int64_t getNumKeys() override { unsupported(); }

 private:
  [[noreturn]] static void unsupported() {
    throw std::logic_error("c10d asked its store for more than set, get and wait");
  }

  JobLink& link_;
  std::string prefix_;
};

/// The back ends know only some element types; bytes serve for all of them.
inline std::vector<at::Tensor> as_bytes(const at::Tensor& tensor) {
  return {tensor.view(-1).view(at::kByte)};
}

}  // namespace lockstep
