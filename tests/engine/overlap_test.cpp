#include "runtime/engine/overlap.h"

#include <random>
#include <set>

#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::overlapping {
namespace {

bool passes(std::initializer_list<Region> regions) {
  try {
    check_overlaps(regions);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

TEST_CASE("arrays that share a byte never pass the overlap check, and slices of one matrix do") {
  std::mt19937 random(16);  // NOLINT(cert-msc*)
  const auto below = [&](int end) { return std::uniform_int_distribution<std::int64_t>(0, end - 1)(random); };
  int shared = 0;
  for (int round = 0; round < 4000; ++round) {
    const auto draw = [&](std::set<std::int64_t>& bytes) {
      const std::int64_t start = 1 + below(60);
      const std::int64_t width = below(6);
      const std::array counts = {1 + below(4), 1 + below(2)};
      const std::array strides = {4 * below(4), 8 * below(6)};
      for (std::int64_t i = 0; i < width * counts[0] * counts[1]; ++i)
        bytes.insert(start + i % width + i / width % counts[0] * strides[0] +
                     i / width / counts[0] * strides[1]);
      return std::pair(address(static_cast<std::uintptr_t>(start)),
                       Footprint{width}.times(counts[0], strides[0]).times(counts[1], strides[1]));
    };
    std::set<std::int64_t> of_x;
    std::set<std::int64_t> of_y;
    const auto [x, x_footprint] = draw(of_x);
    const auto [y, y_footprint] = draw(of_y);
    const bool passed = passes({reads("x", x, x_footprint), writes("y", y, y_footprint)});
    REQUIRE(passes({reads("x", x, x_footprint), reads("y", y, y_footprint)}));
    if (std::any_of(of_x.begin(), of_x.end(), [&](std::int64_t byte) { return of_y.contains(byte); })) {
      ++shared;
      REQUIRE_FALSE(passed);
    } else if (of_x.empty() || of_y.empty() || *of_x.rbegin() < *of_y.begin() ||
               *of_y.rbegin() < *of_x.begin()) {
      REQUIRE(passed);
    }
  }
  CHECK(shared > 400);

  const Footprint half = Footprint{64}.times(1000, 128);
  CHECK(passes({reads("x", address(1024), half), writes("y", address(1024 + 64), half)}));
  CHECK_FALSE(passes({reads("x", address(1024), half), writes("y", address(1024 + 48), half)}));
}

TEST_CASE("an alias must be the very same array") {
  const Footprint rows = Footprint{64}.times(4, 128);
  const Region x = reads("x", address(1024), rows);
  CHECK(passes({x, writes("out", x.data, rows, {"x"})}));
  CHECK_FALSE(passes({x, writes("out", x.data, rows, {"other"})}));
  CHECK_FALSE(passes({x, writes("out", x.data, Footprint{64}.times(4, 64), {"x"})}));
  check_error(error_of([&] {
                check_overlaps({x, writes("out", address(1024 + 128), rows, {"x"})});
              }),
              ErrorCode::invalid_argument, {"'out' must not overlap 'x', unless"});
  CHECK(error_of([&] {
          check_overlaps({writes("a", x.data, rows), writes("b", x.data, rows)});
        }).argument() == "b");
}

}  // namespace ingot::test::overlapping
