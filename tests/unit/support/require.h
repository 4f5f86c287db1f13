#pragma once
#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace lockstep::testing {

inline bool is_in_ci() {
  const char* const value = std::getenv("CI");
  return value != nullptr && !std::string_view(value).empty();
}

}  // namespace lockstep::testing

/// Ends a test that this machine cannot run: a failure in CI, and a skip elsewhere.
#define LOCKSTEP_REQUIRE(available, what)                              \
  do {                                                                 \
    if (available) break;                                              \
    if (::lockstep::testing::is_in_ci()) FAIL() << "needs " << (what); \
    GTEST_SKIP() << "needs " << (what);                                \
  } while (false)
