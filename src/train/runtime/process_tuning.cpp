#include "train/runtime/process_tuning.h"

#include <ATen/Context.h>
#include <c10/util/Exception.h>
#include <malloc.h>
#include <sys/mman.h>

#include <climits>
#include <cstdlib>
#include <mutex>
#include <set>

namespace lockstep {
namespace {

/// A step frees and allocates the same large blocks over and over. By default glibc hands them back
/// to the kernel, which then zeroes every page again.
void keep_freed_memory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, INT_MAX);
  ::mallopt(M_MXFAST, 0);  // Or each large block would first merge all the small ones.
}

bool prefers_huge_pages = false;

/// Grows the heap by addresses alone, and asks for huge pages as those come to be used.
void prefer_huge_pages() {
  constexpr std::size_t kRoom = std::size_t{1} << 30U;
  constexpr std::size_t kPage = 4096;
  void* const room = std::aligned_alloc(kPage, kRoom);
  if (room != nullptr) ::madvise(room, kRoom, MADV_HUGEPAGE);
  std::free(room);
  prefers_huge_pages = true;
}

/// Sharding is chosen to save memory, and what it frees would otherwise stay behind as holes.
void return_large_blocks() {
  constexpr int kLarge = 1 << 22;
  ::mallopt(M_MMAP_THRESHOLD, kLarge);
  ::mallopt(M_TRIM_THRESHOLD, 16 * kLarge);
}

/// As in Python. cuDNN's recurrent layers, for one, warn in every step of weights in a flat buffer.
class WarnOnce final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    if (seen_.size() == kMostRemembered) seen_.clear();
    if (seen_.insert(warning.msg()).second) next_->process(warning);
  }

 private:
  static constexpr std::size_t kMostRemembered = 1000;
  c10::WarningHandler* next_ = c10::WarningUtils::get_warning_handler();
  std::set<std::string> seen_;
};

void show_each_warning_once() {
  static std::once_flag once;
  // Never destroyed, since destructors may warn at exit. It serves this thread alone.
  std::call_once(once, [] { c10::WarningUtils::set_warning_handler(new WarnOnce); });
}

bool user_tunes_allocator(const Environment& env) {
  return env.contains("GLIBC_TUNABLES") || env.contains("MALLOC_TRIM_THRESHOLD_");
}

}  // namespace

void tune_process(bool saves_memory, const Environment& env) {
  if (!user_tunes_allocator(env)) {
    saves_memory ? return_large_blocks() : keep_freed_memory();
    if (!saves_memory) prefer_huge_pages();
  }
  at::globalContext().setFlushDenormal(true);  // Decaying moments would otherwise slow steps down.
  show_each_warning_once();
}

void untune_process(const Environment& env) {
  at::globalContext().setFlushDenormal(false);
  if (user_tunes_allocator(env)) return;
  // The thresholds no longer adapt, so they get the values that they would have adapted to.
  constexpr int kLargestFromHeap = 32 << 20;
  ::mallopt(M_MMAP_MAX, 1 << 16);
  ::mallopt(M_MMAP_THRESHOLD, kLargestFromHeap);
  ::mallopt(M_TRIM_THRESHOLD, 2 * kLargestFromHeap);
  ::mallopt(M_MXFAST, 128);
  prefers_huge_pages = false;
  ::malloc_trim(0);
}

void require_repeatable_gpu_kernels() {
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setDeterministicCuDNN(true);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  // That would also fill every new tensor with NaN, at a launch each.
  at::globalContext().setDeterministicFillUninitializedMemory(false);
}

void tune_kernels(const std::string& matmul_precision, std::optional<bool> benchmark) {
  if (matmul_precision != "auto") at::globalContext().setFloat32MatmulPrecision(matmul_precision);
  if (benchmark) at::globalContext().setBenchmarkCuDNN(*benchmark);
}

void return_freed_memory() {
  ::malloc_trim(0);
  if (prefers_huge_pages) prefer_huge_pages();
}

}  // namespace lockstep
