#include "train/metrics/profiler.h"

#include <ATen/record_function.h>

#include <mutex>

#include "base/console.h"
#include "cluster/link/typed_collectives.h"
#include "engine/comm/group.h"
#include "engine/torch_compat/streams.h"
#include "run/files/layout.h"
#include "run/terminal/progress.h"
#include "train/phase_tracker.h"

namespace lockstep {
namespace {

constexpr const char* kName = "gathering the profile";

// These keep the trace small enough to gather and to open. The table has no such limits.
constexpr std::int64_t kStepsWithOperators = 5;
constexpr std::size_t kMostOperators = 50'000;
constexpr std::size_t kMostPhases = 20'000;
constexpr int kRanksInTrace = 16;

// So far behind, the GPU has long passed a mark, and reading it costs no wait.
constexpr std::size_t kMostUnreadMarks = 1024;

// LibTorch's callbacks can capture nothing. A GPU's backward pass calls them from its own thread.
std::mutex tracer_mutex;
Profiler* tracer = nullptr;

struct OperatorStart final : at::ObserverContext {
  explicit OperatorStart(std::int64_t at) : ns(at) {}
  std::int64_t ns;
};

}  // namespace

Profiler::Profiler(Group& group, PhaseTracker& phases, const Position& position, c10::Device device,
                   bool traces_operators)
    : group_(group),
      tracker_(phases),
      position_(position),
      device_(device),
      first_step_(position.step) {
  if (!device.is_cpu()) mark_gpu().synchronize();
  group.link().barrier("starting the profile");
  began_ = std::chrono::steady_clock::now();
  if (!device.is_cpu()) last_mark_ = mark_gpu();
  phases.listen([this](const char* phase) { enter(phase); });
  if (traces_operators) trace_operators();
}

Profiler::~Profiler() {
  stop_tracing_operators();
  tracker_.listen({});
}

std::int64_t Profiler::now_ns() const {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now() - began_).count();
}

void Profiler::trace_operators() {
  tracer = this;
  const auto start = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
    const std::scoped_lock lock(tracer_mutex);
    return std::make_unique<OperatorStart>(tracer == nullptr ? 0 : tracer->now_ns());
  };
  const auto end = [](const at::RecordFunction& call, at::ObserverContext* started) {
    const std::scoped_lock lock(tracer_mutex);
    if (tracer == nullptr || tracer->operators_.size() >= kMostOperators) return;
    tracer->operators_.push_back(
        {call.name(), true, static_cast<OperatorStart*>(started)->ns, tracer->now_ns()});
  };
  callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(start, end));
}

void Profiler::stop_tracing_operators() {
  if (!callback_) return;
  at::removeCallback(*callback_);
  callback_.reset();
  const std::scoped_lock lock(tracer_mutex);
  tracer = nullptr;
}

c10::Event Profiler::mark_gpu() const {
  c10::Event mark(device_.type(), c10::EventFlag::BACKEND_DEFAULT);  // That kind keeps the time.
  mark.record(torch_compat::current_stream(device_));
  return mark;
}

void Profiler::enter(const char* phase) {
  if (device_.is_cpu()) {
    switch_to(phase, now_ns());
  } else {
    marks_.emplace_back(phase, mark_gpu());
    read_marks(kMostUnreadMarks);
  }
  if (position_.step - first_step_ >= kStepsWithOperators) stop_tracing_operators();
}

void Profiler::read_marks(std::size_t keep) {
  for (; last_mark_ && marks_.size() > keep; marks_.pop_front()) {
    auto& [phase, mark] = marks_.front();
    if (!mark.query()) mark.synchronize();
    switch_to(phase,
              phase_began_ns_ + static_cast<std::int64_t>(last_mark_->elapsedTime(mark) * 1e6));
    last_mark_ = std::move(mark);
  }
}

void Profiler::switch_to(const char* phase, std::int64_t now) {
  const auto activity = static_cast<std::size_t>(activity_of(phase_));
  times_.at(activity) += static_cast<double>(now - phase_began_ns_) / 1e9;
  if (phases_.size() < kMostPhases) {
    const bool is_other = activity == static_cast<std::size_t>(Activity::kOther);
    phases_.push_back(
        {is_other ? phase_ : kActivityNames.at(activity), false, phase_began_ns_, now});
  }
  phase_ = phase;
  phase_began_ns_ = now;
}

void Profiler::report(const Path& directory, ProgressBar* progress) {
  stop_tracing_operators();
  tracker_.enter(kName);
  read_marks(0);
  const std::vector<ActivityTimes> ranks = all_gather_values(group_.link(), kName, times_);
  std::vector<std::string> hosts;
  for (const Member& member : group_.link().members()) hosts.push_back(member.host);

  const int rank = group_.rank();
  phases_.insert(phases_.end(), operators_.begin(), operators_.end());
  const bool in_trace = rank < kRanksInTrace || rank == find_straggler(ranks);
  auto events =
      group_.all_gather_bytes(kName, in_trace ? trace_events(rank, hosts[rank], phases_) : "");

  if (progress != nullptr) progress->clear();
  const std::int64_t steps = position_.step - first_step_;
  if (steps == 0) return console::info("no step was taken, so there is no new profile");
  const std::string table = format_profile(ranks, hosts, steps);
  console::info(table);
  if (directory.empty()) return;
  const Path trace = directory / run_file::kTrace;
  replace_file(directory / run_file::kProfile, table + '\n');
  replace_file(trace, trace_file(std::move(events)));
  console::info("trace: " + trace.string() + ", which Perfetto opens");
}

}  // namespace lockstep
