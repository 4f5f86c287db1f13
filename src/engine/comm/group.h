#pragma once
#include <memory>
#include <string>
#include <vector>

#include "cluster/link/job_link.h"
#include "engine/comm/engine.h"

namespace lockstep {

/// All ranks of the job: an engine under the watchdog's eye. A single rank needs no engine, and its
/// calls return at once. `name` is a literal that tells users what a rank was waiting in.
class Group {
 public:
  Group(JobLink& link, std::unique_ptr<Engine> engine);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] JobLink& link() const { return link_; }

  // As in Engine. These are for calls on which the ranks cannot disagree: the step's own, and those
  // that follow a collective of the link, which checks names.
  [[nodiscard]] bool overlaps() const { return engine_ && engine_->overlaps(); }
  void start_all_reduce(const at::Tensor& values);
  void start_compressed_all_reduce(const at::Tensor& values);
  void finish_all_reduces(const char* name);
  void all_reduce(const char* name, const at::Tensor& values);
  void broadcast(const char* name, const at::Tensor& values, int root);
  void all_to_all(const char* name, const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives);

  // `whole` is flat, and holds one part of equal size for each rank.
  // Only NCCL returns from a start before the end.
  /// Adds to `sum` this rank's part of every rank's `whole`, which may be of a narrower type.
  [[nodiscard]] Wait start_reduce_scatter(const char* name, const at::Tensor& whole,
                                          const at::Tensor& sum);
  /// Fills `whole` with every rank's `part`, which may be its own part of `whole`.
  [[nodiscard]] Wait start_all_gather(const char* name, const at::Tensor& whole,
                                      const at::Tensor& part);
  void all_gather(const char* name, const at::Tensor& whole, const at::Tensor& part) {
    start_all_gather(name, whole, part)();
  }

  /// Collective. Copies the result of a collective into the host tensor `to`. On a GPU this is
  /// where the host waits for all that is queued.
  void download(const char* name, const at::Tensor& from, const at::Tensor& to);
  /// As in Engine.
  [[nodiscard]] bool is_held_by_peers() { return engine_ && engine_->is_held_by_peers(); }

  // Messages of any size. Ranks that call different ones fail the job.
  [[nodiscard]] std::string broadcast_bytes(const char* name, std::string bytes, int root);
  [[nodiscard]] std::vector<std::string> all_gather_bytes(const char* name, std::string bytes);

 private:
  template <typename Call>
  void guarded(const Call& call);
  template <typename Call>
  void waiting_in(const char* name, const Call& call);

  JobLink& link_;
  std::unique_ptr<Engine> engine_;
  int rank_;
  int size_;
};

}  // namespace lockstep
