#include "base/os/write_fence.h"

#include <algorithm>
#include <mutex>

namespace lockstep {
namespace {

struct Fences {
  std::mutex mutex;
  std::vector<const WriteFence*> all;
};

Fences& fences() {
  static auto* const live = new Fences;  // Never destroyed: a save may be under way at exit.
  return *live;
}

std::string as_prefix(const Path& path) {
  std::error_code no_working_directory;
  return (absolute(path, no_working_directory) / "").lexically_normal();
}

}  // namespace

WriteFence::WriteFence(const Path& directory, std::function<void()> check)
    : prefixes_{as_prefix(directory), as_prefix(weakly_canonical(directory))},
      check_(std::move(check)) {
  const std::scoped_lock lock(fences().mutex);
  fences().all.push_back(this);
}

WriteFence::~WriteFence() {
  const std::scoped_lock lock(fences().mutex);
  std::erase(fences().all, this);
}

void WriteFence::pass(const Path& path) {
  const std::string target = as_prefix(path);
  const auto covers = [&](const std::string& prefix) { return target.starts_with(prefix); };
  std::vector<std::function<void()>> checks;
  {
    const std::scoped_lock lock(fences().mutex);
    for (const WriteFence* fence : fences().all) {
      if (std::ranges::any_of(fence->prefixes_, covers)) checks.push_back(fence->check_);
    }
  }
  for (const auto& check : checks) check();  // Unlocked, since a file system may hang.
}

}  // namespace lockstep
