#pragma once
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/net/credentials.h"
#include "base/os/files.h"

namespace lockstep {

/// One rank, as the rendezvous found it.
struct Member {
  std::string host;
  int pid = 0;
  int node = 0;        ///< Ranks of one node can share memory. Numbered by lowest rank.
  int local_rank = 0;  ///< In rank order within the node.
};

/// Why the job ended.
struct Failure {
  std::string message;  ///< Complete: names the rank, host, step, phase and cause.
  int exit_status = 1;
  std::optional<int> silent_rank;  ///< A frozen rank on a live host, which will not exit itself.
  bool from_main_rank = true;      ///< Rank 0 knows this failure too, and reports it.
  Member silent{};                 ///< Where `silent_rank` is, so that a neighbour can end it.
};

/// How long a rank of a failed job may spend on its files before it exits without them.
[[nodiscard]] std::chrono::duration<double> time_to_record_failure(
    std::chrono::duration<double> timeout);

/// What the GPU of a rank that makes no progress is doing.
enum class GpuState : std::uint8_t { kIdle, kBusy, kWaitsForPeers };

struct LinkOptions {
  int rank = 0;
  int world_size = 1;
  Credentials credentials;
  std::string fingerprint;  ///< Lines of "name=value" on which all ranks must agree.
  std::string node_hint;    ///< Ranks whose hints differ are on different nodes, even on one host.
  bool single_node = true;  ///< Listen on loopback alone.
  std::optional<std::string> main_address;
  std::vector<std::string> hosts;  ///< Where else rank 0 may be.
  std::optional<int> main_port;    ///< Unset: the first free one of a few that the job's id picks.
  Path address_directory;  ///< Where rank 0 leaves its addresses for ranks that cannot find it.
  /// If set, gives every rank the text that rank 0 passes (MPI can), in place of that file.
  std::function<std::string(const std::string&)> share_addresses;
  std::chrono::duration<double> timeout{600};
  /// Runs once, on the watchdog's thread or the caller of fail(), when the job has failed and every
  /// rank that can be told has been. It must end the process, and has 60 s to do so. Other
  /// ranks give rank 0 up to 4 s to exit first, since launchers kill all ranks once one has exited.
  std::function<void(const Failure&)> on_failure;
  /// The stop signal that has come, or 0. Polled: it ends a rendezvous that has taken over 2 s with
  /// Stopped, and later calls hint_stop(). Must not block.
  std::function<int()> stop_signal;
  /// Polled about every 100 ms; a value is this rank's failure. Must not block.
  std::function<std::optional<std::string>()> pending_crash;
};

/// This rank's line to the rest of the job: rendezvous, small messages and the watchdog.
///
/// Every rank holds one socket to rank 0, served by a thread that never blocks and never calls
/// LibTorch. No call here or in a collective engine needs a time-out of its own: when the job
/// fails, `on_failure` ends the process. With one rank there is no socket, but stalls are noticed.
class JobLink {
 public:
  /// Returns when all ranks have arrived. Throws UsageError, Error or Stopped if they cannot.
  explicit JobLink(LinkOptions options);
  ~JobLink();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int world_size() const;
  [[nodiscard]] const Member& self() const;
  [[nodiscard]] int node_count() const;
  /// The number of ranks on this rank's node.
  [[nodiscard]] int node_size() const;
  /// Every rank. Only rank 0 knows them from the start: another rank's first call fetches the list,
  /// as get() would, at a cost that grows with the job. So keep it out of their start-up.
  [[nodiscard]] const std::vector<Member>& members();
  /// The numeric address of this host that routes to the other nodes; loopback on a single node.
  [[nodiscard]] const std::string& local_address() const;

  // Collectives for small messages, on the training thread. `name` is shown to users, as in
  // "rank 0 waits in barrier()". Ranks that call different ones fail the job and never return.
  /// Rank 0 gets every rank's bytes in rank order; the others get nothing.
  std::vector<std::string> gather(std::string_view name, std::string bytes);
  std::vector<std::string> all_gather(std::string_view name, std::string bytes);
  std::string broadcast(std::string_view name, std::string bytes, int root = 0);
  void barrier(std::string_view name);
  /// The bytes of the lowest rank that has any.
  std::string first_nonempty(std::string_view name, std::string bytes);
  /// From the bytes of one node's ranks, an answer for each; both by local rank.
  using NodeRule = std::function<std::vector<std::string>(const std::vector<std::string>&)>;
  /// Rank 0 applies its `rule` to every node, and each rank gets its own answer alone.
  std::string decide_by_node(std::string_view name, std::string bytes, const NodeRule& rule);

  /// A key-value store for engines to swap addresses. `get` waits for the key. Any thread.
  void put(const std::string& key, std::string value);
  [[nodiscard]] std::string get(const std::string& key);

  // What the watchdog reports. These take nanoseconds; `phase` and `name` must be literals.
  /// Counts as progress. In a timed phase, going without progress for the time-out fails the job.
  void set_place(std::int64_t step, const char* phase, bool timed);
  /// Any thread.
  void note_progress();
  /// Any thread. Changes with all progress.
  [[nodiscard]] std::uint64_t progress() const;
  /// Any thread. Says where the program was at `progress`, for the report if it stalls there.
  void set_stack(std::string stack, std::uint64_t progress);
  /// Any thread. Holds until there is progress beyond `progress`.
  void set_gpu_state(GpuState state, std::uint64_t progress);
  /// Bracket a wait in another engine's collective, which counts in the same sequence as the
  /// collectives above. A waiting rank is never blamed for a stall. Of nested brackets, only the
  /// outermost counts.
  void enter_collective(const char* name);
  void leave_collective();

  /// Raises `stop_hinted()` on every rank soon, so that long loops with no collectives can end.
  void hint_stop();
  [[nodiscard]] bool stop_hinted() const;

  /// Fails the job with this rank's error, unless an earlier cause is known. Any thread.
  [[noreturn]] void fail(const std::string& cause, int exit_status);
  /// For an engine's error, which is most often an echo of another rank's death: waits a few
  /// seconds for the real cause before giving this one.
  [[noreturn]] void fail_secondary(const std::string& cause);

  /// Waits for all ranks to end their programs, after which a closed socket is no failure. The
  /// watchdog ends here; later collectives throw Error, and fail() concerns this rank alone.
  void finish();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
