#pragma once
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// One option, the Trainer's or a program's: all that is known of it, and the way to its variable.
struct Flag {
  enum class Kind { kBool, kInt, kInt64, kReal, kText, kPath, kDuration, kBatches };
  /// std::monostate is "unset". A duration is in seconds.
  using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string>;
  struct Bound {
    double value;
    bool inclusive;
  };

  std::string name{};
  std::string help{};
  std::string group{};
  Kind kind = Kind::kText;
  bool may_be_unset = false;
  bool bare_means_true = false;
  bool repeats = false;  ///< Its text is then items, each ended by a NUL, for `set` to append.
  bool shapes_training = false;
  bool inherited = false;  ///< A resume that is not given it takes the run's value.
  bool from_program = false;
  Value default_value{};
  std::string default_text{};        ///< For --help, where the default depends on other flags.
  std::vector<std::string> words{};  ///< If any, the only values allowed. "x/NAME" is any "x/...".
  std::optional<Bound> lower{};
  std::optional<Bound> upper{};
  /// Turns other spellings into the usual one before the text is read. May throw UsageError.
  std::function<std::string(const std::string&)> respell{};
  std::function<Value()> get{};
  std::function<void(const Value&)> set{};

  Flag& choices(std::vector<std::string> allowed);
  Flag& at_least(double bound);
  Flag& at_most(double bound);
  Flag& above(double bound);
  Flag& below(double bound);
  Flag& spelled(std::function<std::string(const std::string&)> rewrite);
  Flag& shaping_training();
  Flag& inherited_on_resume();

  /// The value that `text` stands for. Throws UsageError, which names `source`: the flag, or a
  /// config file's line and key.
  [[nodiscard]] Value read(const std::string& text, const std::string& source) const;
};

/// What is behind a Flags.
struct FlagSet {
  std::string description{};
  std::deque<Flag> flags{};                  ///< A deque, since handles point into it.
  std::map<std::string, bool> given{};       ///< Has every flag that was added or parsed.
  std::set<std::string> unset{};             ///< Those that were given as "none".
  std::set<std::string> by_alias{};          ///< Those that were given under another name, as --lr.
  std::vector<std::string> old_spellings{};  ///< What each of those that were parsed means.
  bool inherits_defaults = false;            ///< See Flags::inherit_on_resume.

  static FlagSet& of(Flags& flags) { return *flags.set_; }
  static const FlagSet& of(const Flags& flags) { return *flags.set_; }
};

}  // namespace lockstep::detail

namespace lockstep::options {

using detail::Flag;
using detail::FlagSet;
using FlagList = std::deque<Flag>;

/// Text that reads back as `value`. A real always looks like one: "1.0", not "1".
[[nodiscard]] std::string spell(const Flag::Value& value);

/// A program's flag may not have one of the names that the parser answers itself.
[[nodiscard]] bool is_reserved(const std::string& name);

}  // namespace lockstep::options
