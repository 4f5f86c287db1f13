#include "cluster/link/job_link.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/last_words.h"
#include "base/net/cbor.h"
#include "cluster/link/watchdog.h"

namespace lockstep {
namespace {

constexpr const char* kMembersKey = "lockstep/members";

/// Threads that start while this lives have all signals blocked from their first instruction.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &old_, nullptr); }

 private:
  sigset_t old_{};
};

[[noreturn]] void await_exit() {
  while (true) ::pause();
}

}  // namespace

Seconds time_to_record_failure(Seconds timeout) {
  return std::clamp(timeout, Seconds{3}, Seconds{45});
}

struct JobLink::Impl {
  explicit Impl(LinkOptions link_options)
      : options(std::move(link_options)),
        meeting(meet(options)),
        watchdog(std::in_place, options, meeting, rank_progress, mailbox) {
    const SignalsBlocked blocked;
    thread = std::thread([this] { keep_watch(); });
    pthread_setname_np(thread.native_handle(), "watchdog");
  }

  void keep_watch() {
    std::optional<Failure> failure;
    try {
      if (watchdog) failure = watchdog->run();
    } catch (const std::exception& error) {
      failure = unshared_error(fmt::format("its watchdog failed: {}", error.what()), 1);
    }
    if (failure) end_process(*failure);
    watchdog.reset();  // Hangs up.
    finished = true;
    finished.notify_all();
  }

  [[nodiscard]] const Member& self() const {
    return options.rank == 0 ? meeting.members.front() : meeting.members.back();
  }

  [[nodiscard]] Failure own_error(const std::string& cause, int exit_status) const {
    return lockstep::own_error({options.rank, self().host, rank_progress.report()}, cause,
                               exit_status);
  }

  [[nodiscard]] Failure unshared_error(const std::string& cause, int exit_status) const {
    Failure failure = own_error(cause, exit_status);
    failure.from_main_rank = options.rank == 0;
    return failure;
  }

  [[noreturn]] void end_process(Failure failure) {
    std::thread::id nobody;
    if (!ending_thread.compare_exchange_strong(nobody, std::this_thread::get_id())) await_exit();
    const auto write = console::pending_write();
    if (write && std::chrono::steady_clock::now() - write->since > std::chrono::seconds(1)) {
      failure.message += fmt::format(
          "\n  rank {} is blocked in a write to {}: a pipe is full, or a file system hangs",
          options.rank, write->target);
    }
    try {
      // Reporting can block on the very disk or pipe that stalled the job.
      std::thread([status = failure.exit_status] {
        std::this_thread::sleep_for(std::chrono::seconds(60));
        std::_Exit(status);
      }).detach();
      if (options.on_failure) options.on_failure(failure);
    } catch (const std::exception& error) {
      console::last_record(error.what());
    }
    console::last_error(failure.message);
    std::_Exit(failure.exit_status);
  }

  [[nodiscard]] bool inside_on_failure() const {
    return ending_thread.load() == std::this_thread::get_id();
  }

  void post(Message message, std::string_view name) {
    if (mailbox.post(std::move(message))) return;
    finished.wait(false);  // If the job has failed, the process ends meanwhile.
    throw Error(fmt::format("{} was called after the job had finished", name),
                "make all calls that involve other ranks before the program ends");
  }

  std::vector<std::string> collective(std::string_view name, Operation operation, int root,
                                      std::string bytes, std::vector<std::string> parts = {}) {
    std::vector<std::string> result;
    if (options.world_size == 1) {
      rank_progress.note_progress();
      if (operation == Operation::kScatter) return parts;
      result.push_back(std::move(bytes));
      return result;
    }
    rank_progress.enter_collective(name);
    Call call{operation, root, rank_progress.report(), std::move(bytes), std::move(parts)};
    call.report.waiting_in = name;  // Even inside another engine's bracket.
    try {
      post(to_message(std::move(call)), name);
      result = mailbox.await_result();
    } catch (...) {
      rank_progress.leave_collective();
      throw;
    }
    rank_progress.leave_collective();
    return result;
  }

  LinkOptions options;
  Meeting meeting;
  std::once_flag fetching;
  std::vector<Member> fetched;  ///< Every rank, once a rank other than 0 has asked.
  RankProgress rank_progress;
  Mailbox mailbox;
  std::optional<Watchdog> watchdog;
  std::atomic<std::int64_t> requests = 0;
  std::atomic<bool> finished = false;  ///< The watchdog has ended with no failure.
  std::atomic<std::thread::id> ending_thread;
  std::thread thread;
};

JobLink::JobLink(LinkOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {
  if (rank() == 0) put(kMembersKey, encode_members(members()));
}

JobLink::~JobLink() {
  if (impl_->inside_on_failure()) {  // It has called exit(), and other threads still wait here.
    [[maybe_unused]] const Impl* const leaked = impl_.release();
    return;
  }
  impl_->mailbox.close();
  if (impl_->thread.joinable()) impl_->thread.join();
}

int JobLink::rank() const { return impl_->options.rank; }
int JobLink::world_size() const { return impl_->options.world_size; }
const Member& JobLink::self() const { return impl_->self(); }
int JobLink::node_count() const { return impl_->meeting.node_count; }
int JobLink::node_size() const { return impl_->meeting.node_size; }
const std::string& JobLink::local_address() const { return impl_->meeting.local_address; }

const std::vector<Member>& JobLink::members() {
  if (rank() == 0) return impl_->meeting.members;
  std::call_once(impl_->fetching, [this] { impl_->fetched = decode_members(get(kMembersKey)); });
  return impl_->fetched;
}

std::vector<std::string> JobLink::gather(std::string_view name, std::string bytes) {
  return impl_->collective(name, Operation::kGather, 0, std::move(bytes));
}

std::vector<std::string> JobLink::all_gather(std::string_view name, std::string bytes) {
  return impl_->collective(name, Operation::kAllGather, 0, std::move(bytes));
}

std::string JobLink::broadcast(std::string_view name, std::string bytes, int root) {
  if (root < 0 || root >= world_size()) {
    throw UsageError(fmt::format("{} was asked to send from rank {}", name, root),
                     fmt::format("give a rank from 0 to {}", world_size() - 1));
  }
  if (rank() != root) bytes.clear();
  return std::move(impl_->collective(name, Operation::kBroadcast, root, std::move(bytes)).at(0));
}

void JobLink::barrier(std::string_view name) {
  impl_->collective(name, Operation::kBarrier, 0, {});
}

std::string JobLink::first_nonempty(std::string_view name, std::string bytes) {
  return std::move(impl_->collective(name, Operation::kFirstNonempty, 0, std::move(bytes)).at(0));
}

std::string JobLink::decide_by_node(std::string_view name, std::string bytes,
                                    const NodeRule& rule) {
  std::vector<std::string> parts = gather(name, std::move(bytes));
  if (rank() == 0) {
    std::vector<std::vector<std::string>> nodes(node_count());
    auto part = parts.begin();
    for (const Member& member : members()) nodes[member.node].push_back(std::move(*part++));
    for (auto& node : nodes) node = rule(node);
    part = parts.begin();
    for (const Member& member : members()) *part++ = nodes[member.node].at(member.local_rank);
  }
  return std::move(impl_->collective(name, Operation::kScatter, 0, {}, std::move(parts)).at(0));
}

void JobLink::put(const std::string& key, std::string value) {
  Message message{MessageKind::kPut, {key}};
  message.fields.push_back(std::move(value));
  impl_->post(std::move(message), "put()");
}

std::string JobLink::get(const std::string& key) {
  const std::int64_t request = ++impl_->requests;
  impl_->post({MessageKind::kGet, {key, to_cbor(request)}}, "get()");
  impl_->rank_progress.add_key_waiter(+1);
  std::string value = impl_->mailbox.await_value(request);
  impl_->rank_progress.add_key_waiter(-1);
  return value;
}

void JobLink::set_place(std::int64_t step, const char* phase, bool timed) {
  impl_->rank_progress.set_place(step, phase, timed);
}

void JobLink::note_progress() { impl_->rank_progress.note_progress(); }
std::uint64_t JobLink::progress() const { return impl_->rank_progress.progress(); }
void JobLink::set_stack(std::string stack, std::uint64_t progress) {
  impl_->rank_progress.set_stack(std::move(stack), progress);
}
void JobLink::set_gpu_state(GpuState state, std::uint64_t progress) {
  impl_->rank_progress.set_gpu_state(state, progress);
}
void JobLink::enter_collective(const char* name) { impl_->rank_progress.enter_collective(name); }
void JobLink::leave_collective() { impl_->rank_progress.leave_collective(); }

void JobLink::hint_stop() {
  if (impl_->mailbox.raise_stop_hint()) (void)impl_->mailbox.post({MessageKind::kStop});
}

bool JobLink::stop_hinted() const { return impl_->mailbox.stop_hinted(); }

void JobLink::fail(const std::string& cause, int exit_status) {
  if (impl_->inside_on_failure()) std::_Exit(exit_status);
  if (impl_->mailbox.post(to_message(impl_->own_error(cause, exit_status)))) await_exit();
  // The watchdog has ended. If it did so with a failure, that is the earlier cause.
  impl_->finished.wait(false);
  impl_->end_process(impl_->unshared_error(cause, exit_status));
}

void JobLink::fail_secondary(const std::string& cause) {
  const int pauses = world_size() == 1 || impl_->finished ? 0 : 30;
  for (int pause = 0; pause < pauses; ++pause) {
    note_progress();  // This wait is no stall.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  fail(cause, 1);
}

void JobLink::finish() {
  if (!impl_->thread.joinable()) return;
  impl_->collective("the end of the program", Operation::kFinish, 0, {});
  if (world_size() == 1) impl_->mailbox.close();
  impl_->thread.join();
}

}  // namespace lockstep
