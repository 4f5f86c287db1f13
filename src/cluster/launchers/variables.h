#pragma once
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include "base/os/environment.h"

namespace lockstep {

/// Reads a launcher's variables, and remembers which were used. A blank variable counts as unset.
class Variables {
 public:
  /// `env` must outlive this object.
  explicit Variables(const Environment& env) : env_(&env) {}

  [[nodiscard]] bool has(const std::string& name) const;
  /// The first of `names` that is set, else the first of them.
  [[nodiscard]] std::string first_set(std::initializer_list<const char*> names) const;
  /// "NAME=value", for a message.
  [[nodiscard]] std::string show(const std::string& name) const;

  /// The value without blanks around it; empty if unset.
  std::string text(const std::string& name);
  /// Throws UsageError unless the variable is unset or a whole number in [low, high].
  std::optional<std::int64_t> integer(const std::string& name, std::int64_t low, std::int64_t high);
  /// A number of processes or nodes: at least 1.
  std::optional<int> count(const std::string& name);
  /// A position from 0, which must be below the count in `count_name` if that is set.
  std::optional<int> index(const std::string& name, const std::string& count_name);
  std::optional<int> port(const std::string& name);
  /// A host's name or address, without an IPv6 address's brackets.
  std::optional<std::string> host(const std::string& name);

  /// Throws UsageError: "NAME=value <complaint>".
  [[noreturn]] void refuse(const std::string& name, const std::string& complaint) const;

  [[nodiscard]] const Environment& used() const { return used_; }

 private:
  const Environment* env_;
  Environment used_;
};

/// The most ranks that a job may have.
inline constexpr int kMaxRanks = 1'000'000;

}  // namespace lockstep
