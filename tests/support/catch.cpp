#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

#include <iostream>

namespace ingot::test {
namespace {

bool any_skipped = false;

}  // namespace

void skip(const std::string& reason) {
  std::cout << "SKIPPED: " << reason << '\n';
  any_skipped = true;
}

int run_tests(int argc, char** argv) {
  if (Catch::Session().run(argc, argv) != 0) return 1;
  return any_skipped ? kSkippedStatus : 0;
}

void check_error(const Error& error, ErrorCode code, std::initializer_list<std::string_view> parts) {
  INFO(error.what());
  CHECK(std::string(to_string(error.code())) == to_string(code));
  for (const std::string_view part : parts) {
    INFO("expected: " << part);
    CHECK(contains(error.what(), part));
  }
}

}  // namespace ingot::test
