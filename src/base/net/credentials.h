#pragma once
#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// How the processes of a job know each other. Two meet if they have the same `job`, and also one
/// of `secrets`, `directories` or `claims` in common.
struct Credentials {
  std::string job;  ///< Tells this start of this job from all others. Anyone may know it.
  std::vector<std::string> secrets{};
  /// In each, the listener keeps a fresh secret in a private file until all peers have come.
  std::vector<std::filesystem::path> directories{};
  /// Who the user is, for hosts that may have no way to share a secret. These keep out another
  /// user's programs, but not someone who lies, so they do not count within one host.
  std::vector<std::string> claims{};
  /// The job has its hosts and their network to itself, so `claims` are enough anywhere.
  bool private_hosts = false;
  /// Who the user is, where a scheduler starts all peers at once; else empty. It admits nobody. But
  /// a refused process of the same user is most likely the job's own, and will not come again.
  std::string batch_user{};
};

}  // namespace lockstep
