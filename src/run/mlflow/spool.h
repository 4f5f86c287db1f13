#pragma once
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/os/files.h"
#include "run/files/run_lock.h"
#include "run/mlflow/limits.h"
#include "run/mlflow/server.h"

/// A run's mlflow/ folder: all that was logged, and how much of it the server has.
namespace lockstep::mlflow {

using PairList = std::vector<std::pair<std::string, std::string>>;

struct Began {
  std::int64_t time = 0;  ///< Unix milliseconds, as are the others.
  PairList params{};      ///< In order of importance, for a server that takes only so many.
  PairList tags{};
};

struct Measured {
  std::int64_t time = 0;
  std::int64_t step = 0;
  std::map<std::string, double> metrics{};
};

struct Stored {
  std::string media{};  ///< An image's or a text's path within the run directory.
};

struct Ended {
  std::int64_t time = 0;
  std::string status{};
  std::vector<std::string> files{};  ///< Names in the run directory.
  std::string register_as{};
  std::string weights_sha256{};  ///< As in summary.json, to notice if training has since gone on.
};

using Entry = std::variant<Began, Measured, Stored, Ended>;

struct SpoolState {
  std::string tracking_uri{};
  Target target{};
  std::string run_name{};
  std::int64_t start_time = 0;
  std::string creation_tag{};  ///< Set before a run is created, to find it if the answer is lost.
  std::string run_id{};
  std::uint64_t sent_bytes = 0;                  ///< Of the entries.
  Keys keys{};                                   ///< Of metrics and parameters.
  std::map<std::string, std::string> params{};   ///< By key, as first sent.
  std::map<std::string, std::string> changed{};  ///< The later values, which became tags.
  std::string registered{};  ///< The model's name and what identifies its weights.
  std::string workspace{};
};

/// One thread may append while another reads. Every call throws Error.
class Spool {
 public:
  explicit Spool(Path run_dir) : run_dir_(std::move(run_dir)) {}

  [[nodiscard]] const Path& run_dir() const { return run_dir_; }
  [[nodiscard]] bool exists() const;
  /// The command that sends what waits, to be shown.
  [[nodiscard]] std::string sync_command() const;

  /// For whoever changes the state, which is a job or `lockstep sync`. Appending needs no lock.
  /// Throws UsageError if another has it.
  [[nodiscard]] RunLock lock(std::chrono::milliseconds patience) const;
  /// Forgets the entries, and the run that they were for.
  void clear() const;
  /// Copies this spool to one of `earlier`, which has none of the run's files.
  void set_aside() const;
  /// The spools that were set aside here, oldest first.
  [[nodiscard]] std::vector<Spool> earlier() const;

  [[nodiscard]] SpoolState load_state() const;
  void save_state(const SpoolState& state) const;
  void append(const Entry& entry) const;

  /// Entries that make the server fail wait apart, so that those after them can be sent.
  void hold_back(const Entry& entry) const;
  [[nodiscard]] std::vector<Entry> held_back() const;
  void replace_held_back(const std::vector<Entry>& entries) const;

  struct Piece {
    std::vector<Entry> entries{};
    std::uint64_t end = 0;          ///< The offset after them.
    std::uint64_t last_begins = 0;  ///< The offset of the last of them.
    bool is_last = true;
  };
  /// The entries from `offset` on, up to `most_values` unless the first has more. Torn lines are
  /// passed over.
  [[nodiscard]] Piece read(std::uint64_t offset, std::size_t most_values = 1000) const;

  /// Calls `visit` with each entry from `offset` on.
  template <typename Visit>
  void for_each(std::uint64_t offset, const Visit& visit) const {
    for (Piece piece{.end = offset, .is_last = false}; !piece.is_last;) {
      piece = read(piece.end);
      for (const Entry& entry : piece.entries) visit(entry);
    }
  }

 private:
  [[nodiscard]] Path entries_file() const { return run_dir_ / "mlflow" / "entries.jsonl"; }
  [[nodiscard]] Path held_file() const { return run_dir_ / "mlflow" / "held-back.jsonl"; }
  [[nodiscard]] Path earlier_folder() const { return run_dir_ / "mlflow" / "earlier"; }
  [[nodiscard]] Path state_file() const { return run_dir_ / "mlflow" / "state.json"; }

  Path run_dir_;
};

/// "NaN", "Infinity" or "-Infinity", as JSON must have a value that is not finite.
[[nodiscard]] const char* spell_non_finite(double value);

}  // namespace lockstep::mlflow
