#pragma once
#include <chrono>
#include <optional>
#include <vector>

#include "base/os/files.h"
#include "cluster/elastic/roster.h"

namespace lockstep {

/// Within a run directory.
inline constexpr const char* kBoardName = ".nodes";

/// The directory in which an elastic job's supervisors meet. No node owns it, so any may be lost.
/// A generation's file is made once, by whoever comes first, and is never changed: that is the
/// lease.
class Board {
 public:
  /// Why a generation's ranks are to end, or that they have saved a new step.
  enum class Notice : std::uint8_t { kFailed, kRegroup, kAdvanced };

  /// Makes the directory, for this user alone. Throws Error.
  Board(const Path& directory, std::string own_id);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  [[nodiscard]] const Path& directory() const { return directory_; }
  [[nodiscard]] Path path_of(std::int64_t generation) const;

  /// Also shows that this supervisor is alive, if it is called at least once a second.
  void post(const Applicant& self);
  /// Those that have posted lately, by the file system's own clock: in the order of the launch,
  /// with newcomers last.
  [[nodiscard]] std::vector<Applicant> living() const { return posted(true); }
  /// Those that have not, and did not leave by themselves.
  [[nodiscard]] std::vector<Applicant> silent() const { return posted(false); }

  /// Number 0, with no members, if there is none.
  [[nodiscard]] Generation latest() const;
  [[nodiscard]] std::optional<Generation> read(std::int64_t number) const;
  /// Does nothing if there already is one of that number.
  void propose(const Generation& generation) const;

  void give(Notice notice, std::int64_t generation) const;
  [[nodiscard]] bool has(Notice notice, std::int64_t generation) const;

 private:
  [[nodiscard]] std::vector<Applicant> posted(bool lately) const;
  [[nodiscard]] Path write_draft(const std::string& text) const;

  Path directory_;
  std::string own_id_;
};

}  // namespace lockstep
