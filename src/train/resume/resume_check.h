#pragma once
#include <set>
#include <string>
#include <vector>

#include "train/data_source.h"
#include "train/resume/run_record.h"

/// Whether a resume would train as the run did so far.
namespace lockstep {

/// One thing that is not as the checkpoint has it.
struct Change {
  std::string name;         ///< As --accept-change takes it.
  std::string description;  ///< As "--seed was 7 and is now 8".
  bool can_be_accepted = true;
};

/// A setting that only one side has, as after an upgrade, is no change.
[[nodiscard]] std::vector<Change> find_changes(const FixedSettings& before,
                                               const FixedSettings& now);

/// Throws UsageError, naming each change and how to accept it, unless all are `accepted`.
void check_changes(const std::vector<Change>& changes, const std::set<std::string>& accepted,
                   const Path& checkpoint);

/// As "60000 samples (content 1f0c2a)".
[[nodiscard]] std::string describe_sources(const DataSources& data);

}  // namespace lockstep
