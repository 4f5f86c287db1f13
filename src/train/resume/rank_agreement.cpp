#include "train/resume/rank_agreement.h"

#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <future>
#include <thread>

#include "base/text.h"
#include "engine/comm/group.h"
#include "train/model.h"
#include "train/resume/model_state.h"

namespace lockstep {

void check_same_on_all_ranks(Group& group, const std::string& what, const std::string& mine) {
  JobLink& link = group.link();
  constexpr const char* kName = "comparing the ranks' models and data";
  std::map<std::string, std::vector<int>> ranks_with;
  int rank = 0;
  for (const std::string& theirs : link.gather(kName, mine)) ranks_with[theirs].push_back(rank++);
  if (ranks_with.size() > 1) {
    std::string lines;
    for (const auto& [text, ranks] : ranks_with) {
      lines += fmt::format("\n  {}: {}", describe_ranks(ranks), text);
    }
    throw UsageError(fmt::format("the ranks differ in {}:{}", what, lines),
                     "give every rank the same whole model and data, made after the Trainer, which "
                     "seeds them alike; the Trainer deals out the samples");
  }
  link.barrier(kName);
}

void check_same_frozen(Group& group, const Model& model) {
  std::string frozen;
  for (const auto& entry : model.named_parameters()) {
    frozen += entry.second.requires_grad() ? '-' : 'f';
  }
  check_same_on_all_ranks(group, "which parameters are frozen (f)", frozen);
}

void share_weights(Group& group, const Model& model) {
  if (group.size() == 1) return;
  group.link().barrier("sharing the weights");
  const c10::NoGradGuard no_grad;
  NamedTensors state = state_of(model);
  for (const auto& entry : model.named_parameters()) state.insert(entry);
  for (const auto& [name, tensor] : state) {
    const at::Tensor dense = tensor.detach().contiguous();
    group.broadcast("sharing the weights", dense, 0);
    if (!tensor.is_contiguous() && group.rank() != 0) tensor.copy_(dense);
  }
}

bool all_ranks_come(Group& group, const std::string& occasion) {
  std::packaged_task<void()> meet([&link = group.link(), occasion] {
    const auto key = [&](int rank) { return fmt::format("{}/{}", occasion, rank); };
    for (int rank = 1; link.rank() == 0 && rank < link.world_size(); ++rank)
      (void)link.get(key(rank));
    link.put(key(link.rank()), "");
    (void)link.get(key(0));
  });
  const std::future<void> met = meet.get_future();
  std::thread(std::move(meet)).detach();  // It may wait for as long as the process lives.
  return met.wait_for(std::chrono::seconds(2)) == std::future_status::ready;
}

}  // namespace lockstep
