// The routes and launches of the FP4 GEMM's Blackwell programs, over the fake driver.
#include "ingot/mm_fp4.h"
#include "kernels/mm_fp4/sm100_params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tests/support/scratch.h"

namespace ingot::test {
namespace {

struct Expected {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  const char* program;
  unsigned blocks;
  unsigned splits;
  unsigned token_rows;
  int max_sms = 0;
};

// On 154 SMs, where the fake driver fits 35 clusters of four.
constexpr std::array<Expected, 14> kLaunches = {{
    {1, 4096, 14336, "bs_swap", 128, 4, 16},
    {16, 8192, 8192, "bs_swap", 128, 2, 16},
    {17, 7168, 2048, "bs_swap", 112, 2, 32},
    {1, 128, 256, "bs_swap", 4, 1, 16},
    {1, 128, 768, "bs_swap", 4, 1, 16},
    {128, 28672, 8192, "bs_swap", 140, 1, 128},
    {129, 28672, 8192, "bs_n256", 154, 1, 128},
    {256, 8192, 8192, "bs_swap", 128, 1, 128},
    {257, 8192, 8192, "bs_n256", 128, 1, 128},
    {1024, 2048, 4096, "bs_swap", 128, 1, 128},
    {1025, 2048, 4096, "bs_n256", 80, 1, 128},
    {4096, 8192, 8192, "bs_n256", 10, 1, 128, 11},
    // The GPU suite counts on these to split K while blocks take several tiles.
    {7, 520, 3104, "bs_swap", 4, 2, 16, 4},
    {70, 520, 7168, "bs_swap", 4, 4, 80, 4},
}};

}  // namespace

TEST_CASE("Blackwell's FP4 calls are one launch, which splits K where SMs would be idle") {
  using kernels::mm_fp4::BlockScaledParams;
  FakeDriver& driver = reset_fake_driver();
  driver.gpus = {{.major = 10, .minor = 0, .name = "Blackwell", .sm_count = 154}};
  driver.params_bytes = sizeof(BlockScaledParams);
  RuntimeOptions options = shared_cache_options();
  options.driver = INGOT_FAKE_DRIVER;
  Runtime runtime(options);

  for (const Fp4Format format : {Fp4Format::nvfp4, Fp4Format::mxfp4}) {
    for (const Expected& expected : kLaunches) {
      INFO(expected.m << " x " << expected.n << " x " << expected.k);
      const auto operand = [&](std::int64_t rows) {
        constexpr Fp4ScaleLayout kLayout = Fp4ScaleLayout::tiles_128x4;
        return Fp4Operand{apart(1), apart(2), kLayout, fp4_scale_bytes(format, kLayout, rows, expected.k)};
      };
      const int before = driver.launches;
      mm_fp4(runtime,
             {.m = expected.m,
              .n = expected.n,
              .k = expected.k,
              .a = operand(expected.m),
              .b = operand(expected.n),
              .d = apart(3),
              .format = format},
             {.max_sms = expected.max_sms});
      const FakeLaunch& launch = last_fake_launch();
      const auto params = launch.params_as<BlockScaledParams>();
      CHECK(driver.launches == before + 1);
      CHECK(
          std::string_view(launch.kernel)
              .ends_with((format == Fp4Format::mxfp4 ? "mxfp4_" : "nvfp4_") + std::string(expected.program)));
      CHECK(launch.blocks == expected.blocks);
      CHECK(1U << params.split_bits == expected.splits);
      CHECK(params.token_rows == expected.token_rows);
    }
  }
}

}  // namespace ingot::test
