#pragma once
#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <string>
#include <utility>
#include <vector>

#include "options/settings.h"

namespace lockstep::testing {

using Arguments = std::vector<std::string>;

inline TrainerOptions parse(const Arguments& arguments, Flags& flags, TrainerOptions options = {}) {
  EXPECT_EQ(parse_command_line("program", arguments, options, flags), ParseOutcome::kRun);
  return options;
}

inline TrainerOptions parse(const Arguments& arguments, TrainerOptions options = {}) {
  Flags flags;
  return parse(arguments, flags, std::move(options));
}

/// The message of the UsageError that `action` throws.
template <class Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "(accepted)";
}

inline std::string answer(const Arguments& arguments, Flags& flags, TrainerOptions options = {}) {
  ::testing::internal::CaptureStdout();
  const ParseOutcome outcome = parse_command_line("program", arguments, options, flags);
  std::string text = ::testing::internal::GetCapturedStdout();
  EXPECT_EQ(outcome, ParseOutcome::kAnswered);
  return text;
}

}  // namespace lockstep::testing
