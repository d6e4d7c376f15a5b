#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include "tests/support/dry_run.h"

#include <fmt/core.h>

#include <cstdio>
#include <vector>

#include "runtime/base/shared_library.h"
#include "runtime/base/text.h"
#include "tests/support/catch.h"

#ifdef INGOT_CATCH2_V3
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <catch2/reporters/catch_reporter_streaming_base.hpp>
#endif

namespace ingot::test {
namespace {

int (*launch_count)() = nullptr;
bool only_values_failed = false;

class HostFaultReporter;
#ifdef INGOT_CATCH2_V3
using Streaming = Catch::StreamingReporterBase;
using AssertionReply = void;
#else
using Streaming = Catch::StreamingReporterBase<HostFaultReporter>;
using AssertionReply = bool;  // whether to clear the messages
#endif

class HostFaultReporter final : public Streaming {
 public:
  using Streaming::Streaming;

  // NOLINTNEXTLINE(readability-identifier-naming)
  static std::string getDescription() { return "Reports the host's faults, and counts wrong values"; }

  void testCaseStarting(const Catch::TestCaseInfo& test) override {
    Streaming::testCaseStarting(test);
    earlier_launches_ = launch_count();
  }

  void assertionStarting(const Catch::AssertionInfo& /*assertion*/) override {}

  AssertionReply assertionEnded(const Catch::AssertionStats& stats) override {
    if (!stats.assertionResult.isOk()) judge(stats);
    return AssertionReply(true);
  }

  void testRunEnded(const Catch::TestRunStats& stats) override {
    fmt::print("{} tests made {} launches, with {} faults on the host and {} wrong values\n",
               stats.totals.testCases.total(), launch_count(), faults_, wrong_values_);
    only_values_failed = faults_ == 0 && wrong_values_ > 0;
  }

 private:
  void judge(const Catch::AssertionStats& stats) {
    const Catch::AssertionResult& result = stats.assertionResult;
    const Catch::ResultWas::OfType type = result.getResultType();
    if ((type == Catch::ResultWas::ExpressionFailed || type == Catch::ResultWas::DidntThrowException) &&
        std::string(result.getTestMacroName()).starts_with("CHECK") && launch_count() != earlier_launches_) {
      ++wrong_values_;
      return;
    }
    ++faults_;
    fmt::print("HOST FAULT: {}\n  {}:{}: {}\n", currentTestCaseInfo->name, result.getSourceInfo().file,
               result.getSourceInfo().line, result.getExpressionInMacro());
    for (const Catch::MessageInfo& info : stats.infoMessages) fmt::print("  {}\n", info.message);
    std::fflush(stdout);
  }

  int earlier_launches_ = 0;
  int faults_ = 0;
  long wrong_values_ = 0;
};

CATCH_REGISTER_REPORTER("host-faults", HostFaultReporter)

}  // namespace

bool is_dry_run() { return !environment_variable("INGOT_DRY_RUN").empty(); }

int dry_run_tests(int argc, char** argv) {
  static const SharedLibrary driver(environment_variable("INGOT_DRIVER"), ErrorCode::driver_unavailable);
  launch_count = driver.symbol<int()>("fake_launch_count");
  std::string option = "--reporter=host-faults";
  std::vector<char*> words(argv, argv + argc);
  words.push_back(option.data());
  return run_tests(argc + 1, words.data(), [] { return only_values_failed; });
}

}  // namespace ingot::test
