#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

#include <iostream>

namespace ingot::test {
namespace {

bool any_skipped = false;

void announce(const char* verdict, const std::string& reason) {
  std::cout << verdict << ": " << Catch::getResultCapture().getCurrentTestName() << ": " << reason
            << std::endl;
}

}  // namespace

void skip(const std::string& reason) {
  announce("SKIPPED", reason);
  any_skipped = true;
}

void not_applicable(const std::string& reason) { announce("NOT APPLICABLE", reason); }

int run_tests(int argc, char** argv, bool (*excused)()) {
  if (Catch::Session().run(argc, argv) != 0 && !excused()) return 1;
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
