#pragma once
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "run/io/file_io.h"

namespace lockstep {

/// What a command writes.
struct OutputKind {
  std::string name;  ///< For messages, as "an earlier export".
  /// Whether this file is such an output, and so may be replaced.
  std::function<bool(const InputFile&)> recognises;
};

/// A file that the user named for a command's result. Unless forced, it replaces only an empty file
/// or an earlier output of its kind, and takes no name that belongs to a run or a checkpoint.
/// Make it before the work starts. Links are followed.
class OutputFile {
 public:
  /// Changes nothing. Throws UsageError for what it may not replace, which includes `source`.
  OutputFile(Path path, OutputKind kind, bool force, const Path& source = {});

  /// Replaces the file atomically, making its directory if need be. If something else has written
  /// the file meanwhile, it is checked again. Throws Error.
  void write(const ByteSource& bytes) const;
  void write(std::string_view bytes) const;

 private:
  using Version = std::pair<std::uintmax_t, std::filesystem::file_time_type>;

  [[nodiscard]] std::optional<Version> version() const;
  void check() const;
  [[noreturn]] void refuse(const std::string& reason) const;

  Path path_;
  OutputKind kind_;
  bool force_;
  std::optional<Version> checked_;
};

}  // namespace lockstep
