#pragma once
#include <string>
#include <string_view>

namespace lockstep {

/// The two parts of a message that is laid out as an Error's.
struct ErrorText {
  std::string cause;
  std::string remedy;  // Empty if the message gives none.
};

[[nodiscard]] ErrorText split_error(std::string_view message);

}  // namespace lockstep
