#pragma once
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep {

namespace detail {
struct Flag;
struct FlagSet;

template <class T, class... Types>
concept PlainOrOptional =
    ((std::is_same_v<T, Types> || std::is_same_v<T, std::optional<Types>>) || ...);
}  // namespace detail

/// The types that a flag can be bound to.
template <class T>
concept FlagValue =
    detail::PlainOrOptional<T, bool, int, std::int64_t, double, std::string, std::filesystem::path>;

/// A program's own flags. They share the Trainer's parser, so they appear in --help, can be set
/// from --config, and are recorded as the run's hyperparameters.
///
///     double rate = 1e-3;
///     lockstep::Flags flags("Fits a line.");
///     flags.add("learning-rate", rate, "Adam's step size").above(0);
class Flags {
 public:
  /// Refines the flag just added. Valid as long as its Flags.
  class Handle {
   public:
    /// For text. The user may type any letter case; the variable gets the spelling given here.
    Handle& choices(std::vector<std::string> words);
    Handle& at_least(double bound);
    Handle& at_most(double bound);
    Handle& above(double bound);
    Handle& below(double bound);
    /// The heading that it has in --help.
    Handle& group(std::string heading);
    /// A resumed run refuses a changed value, unless the flag is a path or is marked with this.
    Handle& may_change_on_resume();

   private:
    friend class Flags;
    explicit Handle(detail::Flag& flag) : flag_(&flag) {}
    detail::Flag* flag_;
  };

  /// `description` heads --help.
  explicit Flags(std::string description = {});
  Flags(Flags&&) noexcept;
  Flags& operator=(Flags&&) noexcept;
  ~Flags();

  /// Adds --`name`. What `variable` holds now is the default, and it must outlive this object.
  /// Throws Error if the name is malformed or was added before. A name that the Trainer uses is
  /// refused when the command line is parsed.
  template <FlagValue T>
  Handle add(const std::string& name, T& variable, std::string help);

  /// On a resume, the run's record then beats this program's defaults, for these flags and the
  /// Trainer's, as it beats the library's. The Trainer's constructor sets the variables, so read
  /// them after it. A flag that the record lacks gets the value that it had at `add`.
  void inherit_on_resume();

  /// Whether the command line or the config file set this flag, which may be one of the Trainer's.
  /// Throws Error if there is no such flag.
  [[nodiscard]] bool given(const std::string& name) const;

 private:
  friend struct detail::FlagSet;
  std::unique_ptr<detail::FlagSet> set_;
};

}  // namespace lockstep
