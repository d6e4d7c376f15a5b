// Catch2 2 (Debian 12) or 3 (Ubuntu 24.04), and what the tests add to it.
#pragma once

#ifdef INGOT_CATCH2_V3
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <optional>
#include <string>

#include "ingot/error.h"

namespace ingot::test {

// What CTest takes for a skipped test.
inline constexpr int kSkippedStatus = 77;

// The test should return after this. Catch2 2 has no skipping of its own.
void skip(const std::string& reason);

// The same for a test that has nothing to say about this machine, such as one of an optional library that is
// absent. It passes, and is named in the output.
void not_applicable(const std::string& reason);

// The process's exit status: kSkippedStatus if nothing failed but something was skipped. Failures do not
// count if `excused` says so afterwards.
int run_tests(
    int argc, char** argv, bool (*excused)() = [] { return false; });

// Shows the fault, if there is one.
inline bool check_none(const std::string& fault) {
  INFO(fault);
  CHECK(fault.empty());
  return fault.empty();
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Fails the test unless the action throws Error.
template <class Action>
Error error_of(Action action) {
  std::optional<Error> thrown;
  try {
    action();
  } catch (const Error& error) {
    thrown = error;
  }
  CHECK(thrown.has_value());
  return thrown.value_or(Error(ErrorCode::internal, "nothing was thrown"));
}

// Checks the error's code, and that its message holds each part.
void check_error(const Error& error, ErrorCode code, std::initializer_list<std::string_view> parts);

}  // namespace ingot::test
