#pragma once
#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace lockstep {

/// What a pickle describes. Values may be shared, and may contain themselves.
struct PickleValue {
  enum class Kind : std::uint8_t {
    other,       ///< None, a float, bytes, a list, a set, or an integer past 64 bits.
    integer,     ///< `integer`; a bool is 0 or 1.
    text,        ///< `text`.
    tuple,       ///< `items`.
    dict,        ///< `items` alternates keys and values.
    global,      ///< The name `text` in the module `subject->text`.
    call,        ///< `subject` applied to `arguments`, with `state`, and `items` as for a dict.
    persistent,  ///< A reference out of the pickle, whose id is `subject`.
  };

  Kind kind = Kind::other;
  std::int64_t integer = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
  const PickleValue* subject = nullptr;
  const PickleValue* arguments = nullptr;
  const PickleValue* state = nullptr;  ///< May be null.

  [[nodiscard]] bool is_global(std::string_view module, std::string_view name) const {
    return kind == Kind::global && subject->text == module && text == name;
  }

  /// The value under a text key of a dict, or of a dict-like object; null if there is none.
  [[nodiscard]] const PickleValue* find(std::string_view key) const;
};

/// Reads a pickle of protocol 2 to 5 as inert data: it records the calls that the pickle asks for,
/// and makes none. The bytes must outlive it.
class Pickle {
 public:
  /// Throws Malformed, also for more than 4 million values.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace lockstep
