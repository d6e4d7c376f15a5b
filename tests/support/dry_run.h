// The GPU suite over the fake driver, which runs no kernel. Values are then wrong, and only the host's faults
// count: an exception, a crash, a FAIL or REQUIRE, or a CHECK that fails before its test has launched a
// kernel. So test values with CHECK: a REQUIRE would hide the rest of its test.
#pragma once

namespace ingot::test {

// Whether INGOT_DRY_RUN is set.
bool is_dry_run();

// As run_tests(). It throws unless INGOT_DRIVER names the fake driver.
int dry_run_tests(int argc, char** argv);

}  // namespace ingot::test
