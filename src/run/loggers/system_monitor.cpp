#include "run/loggers/system_monitor.h"

#include <lockstep/error.h>

#include <fstream>
#include <numeric>

#include "base/console.h"
#include "run/files/run_info.h"
#include "run/loggers/provenance.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds kFirstRowAfter{1};
constexpr std::chrono::seconds kRowInterval{5};

std::int64_t resident_bytes() {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

}  // namespace

void SystemMonitor::begin(Path directory, std::int64_t step) {
  directory_ = std::move(directory);
  activity_ = Activity::kOther;
  activity_began_ = Clock::now();
  next_row_ = activity_began_ + kFirstRowAfter;
  times_ = {};
  step_ = step;
  samples_ = 0;
  total_steps_.reset();
}

void SystemMonitor::enter(const char* phase) {
  if (directory_.empty()) return;
  KnownPhase& known = known_[reinterpret_cast<std::uintptr_t>(phase) % known_.size()];
  if (known.phase != phase) known = {phase, activity_of(phase)};
  if (known.activity != activity_) switch_to(known.activity);
}

void SystemMonitor::switch_to(Activity activity) {
  const Clock::time_point now = Clock::now();
  times_[static_cast<std::size_t>(activity_)] +=
      std::chrono::duration<double>(now - activity_began_).count();
  activity_ = activity;
  activity_began_ = now;
}

void SystemMonitor::note_step(std::int64_t step, std::int64_t samples,
                              std::optional<std::int64_t> total_steps) {
  step_ = step;
  samples_ += samples;
  total_steps_ = total_steps;
  if (!directory_.empty() && activity_began_ >= next_row_) write_row();
}

void SystemMonitor::end() {
  if (!directory_.empty()) write_row();
  directory_.clear();
}

void SystemMonitor::write_row() {
  switch_to(activity_);
  const ActivityTimes times = std::exchange(times_, {});
  const double seconds = std::max(1e-9, std::accumulate(times.begin(), times.end(), 0.0));
  const auto share = [&](Activity one) { return times[static_cast<std::size_t>(one)] / seconds; };
  next_row_ = activity_began_ + kRowInterval;
  try {
    append_system_sample(
        directory_,
        {.time = unix_seconds(),
         .step = step_,
         .total_steps = total_steps_,
         .samples_per_second = static_cast<double>(std::exchange(samples_, 0)) / seconds,
         .memory_bytes = resident_bytes(),
         .data_wait_share = share(Activity::kData),
         .compute_share =
             share(Activity::kForward) + share(Activity::kBackward) + share(Activity::kOptimizer),
         .exchange_share = share(Activity::kExchange),
         .checkpoint_share = share(Activity::kCheckpoint),
         .validation_share = share(Activity::kValidation)});
  } catch (const Error& error) {
    if (!std::exchange(has_warned_, true)) console::warn(error.what());
  }
}

}  // namespace lockstep
