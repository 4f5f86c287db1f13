#include "train/runtime/requests.h"

#include <algorithm>

#include "base/text.h"
#include "cluster/link/job_link.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {
namespace {

/// Five bytes, then the paths, each after a NUL.
std::string encode(const Decision& decision) {
  std::string bytes{static_cast<char>(decision.interruption.signal),
                    static_cast<char>(decision.interruption.requeue),
                    static_cast<char>(decision.interruption.out_of_time),
                    static_cast<char>(decision.finish_early), static_cast<char>(decision.save)};
  for (const Path& path : decision.save_as) bytes += '\0' + path.string();
  return bytes;
}

Decision decode(const std::string& bytes) {
  Decision decision{{bytes[0], bytes[1] != 0, bytes[2] != 0}, bytes[3] != 0, bytes[4] != 0};
  for (const std::string& path : split(bytes.substr(5), '\0')) {
    if (!path.empty()) decision.save_as.emplace_back(path);
  }
  return decision;
}

}  // namespace

void Decision::add(const Decision& other) {
  interruption = interruption.merged_with(other.interruption);
  finish_early = finish_early || other.finish_early;
  save = save || other.save;
  for (const Path& path : other.save_as) {
    if (std::ranges::find(save_as, path) == save_as.end()) save_as.push_back(path);
  }
}

void Requests::save(const Path& path) {
  wanted_.add(path.empty() ? Decision{.save = true} : Decision{.save_as = {path}});
}

bool Requests::any() const {
  return wanted_.finish_early || wanted_.save || !wanted_.save_as.empty() ||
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
  for (const std::string& bytes :
       link.all_gather("agreeing whether to stop or save", encode(mine))) {
    all.add(decode(bytes));
  }
  return all;
}

}  // namespace lockstep
