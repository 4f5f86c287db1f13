#pragma once
#include <ATen/core/Generator.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <functional>

namespace lockstep::torch_compat {

/// Whether a CPU generator has been drawn from since it was last seeded.
[[nodiscard]] bool was_drawn_from(const at::Generator& generator);

/// While it lives, operators on this thread that would draw from the CPU's global generator draw
/// from the one that `source` returns. One at a time on a thread.
class GeneratorOverride {
 public:
  using Source = std::function<at::Generator()>;

  /// Call it before starting threads that will make one. Later calls do nothing.
  static void install();

  explicit GeneratorOverride(Source source);
  GeneratorOverride(const GeneratorOverride&) = delete;
  GeneratorOverride& operator=(const GeneratorOverride&) = delete;
  ~GeneratorOverride();

 private:
  Source source_;
  c10::impl::IncludeDispatchKeyGuard interception_;
};

}  // namespace lockstep::torch_compat
