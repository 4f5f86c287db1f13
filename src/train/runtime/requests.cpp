#include "train/runtime/requests.h"

#include <algorithm>

#include "cluster/link/typed_collectives.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interruption, signal, requeue, out_of_time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Decision, interruption, finish_early, save, save_interim,
                                   save_as)

void Decision::add(const Decision& other) {
  interruption = interruption.merged_with(other.interruption);
  finish_early = finish_early || other.finish_early;
  save = save || other.save;
  save_interim = save_interim || other.save_interim;
  for (const std::string& path : other.save_as) {
    if (std::ranges::find(save_as, path) == save_as.end()) save_as.push_back(path);
  }
}

void Requests::save(const Path& path) {
  wanted_.add(path.empty() ? Decision{.save = true} : Decision{.save_as = {path.string()}});
}

void Requests::save_interim() { wanted_.save_interim = true; }

bool Requests::any() const {
  return wanted_.finish_early || wanted_.save_interim || wanted_.save || !wanted_.save_as.empty() ||
         pending_signals().save || interruptions_.pending();
}

Decision Requests::agree(JobLink& link) {
  Decision mine = std::exchange(wanted_, {});
  mine.interruption = interruptions_.pending();
  if (pending_signals().save) {
    clear_save_request();
    mine.save = true;
  }
  Decision all;
  for (const Decision& theirs : all_gather_values(link, "agreeing whether to stop or save", mine)) {
    all.add(theirs);
  }
  return all;
}

}  // namespace lockstep
