// The routes and launches of the FP4 GEMM's Blackwell programs, over the fake driver.
#include "ingot/mm_fp4.h"
#include "kernels/mm_fp4/sm100_params.h"
#include "runtime/base/architecture.h"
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
  unsigned weight_rows;
  int max_sms = 0;
};

// On 154 SMs, where the fake driver fits 35 clusters of four.
constexpr std::array<Expected, 14> kLaunches = {{
    {1, 4096, 14336, "bs_swap", 128, 4, 16, 128},
    {16, 8192, 8192, "bs_swap", 152, 2, 16, 108},
    {17, 7168, 2048, "bs_swap", 150, 2, 32, 96},
    {1, 128, 256, "bs_swap", 8, 1, 16, 16},
    {1, 128, 768, "bs_swap", 8, 1, 16, 16},
    {128, 28672, 8192, "bs_swap", 154, 2, 128, 128},
    {129, 28672, 8192, "bs_n256", 154, 1, 128, 128},
    {384, 8192, 8192, "bs_swap", 154, 2, 128, 108},
    {385, 8192, 8192, "bs_n256", 128, 1, 128, 128},
    {1920, 2048, 4096, "bs_swap", 154, 1, 128, 104},
    {1921, 2048, 4096, "bs_n256", 128, 1, 128, 128},
    {4096, 8192, 8192, "bs_n256", 10, 1, 128, 128, 11},
    // The GPU suite counts on these to split K while blocks take several tiles.
    {70, 620, 7168, "bs_swap", 4, 4, 80, 128, 4},
    {70, 520, 7168, "bs_swap", 4, 2, 80, 88, 4},
}};

using kernels::mm_fp4::BlockScaledParams;

RuntimeOptions options_for(int minor, int sm_count, int oversized_shared_bytes = kOversizedSharedBytes) {
  FakeDriver& driver = reset_fake_driver();
  driver.gpus = {{.major = 10,
                  .minor = minor,
                  .name = "Blackwell",
                  .sm_count = sm_count,
                  .oversized_shared_bytes = oversized_shared_bytes}};
  driver.params_bytes = sizeof(BlockScaledParams);
  RuntimeOptions options = shared_cache_options();
  options.driver = INGOT_FAKE_DRIVER;
  return options;
}

const FakeLaunch& launch_of(Runtime& runtime, std::int64_t m, std::int64_t n, std::int64_t k,
                            Fp4Format format = Fp4Format::nvfp4, int max_sms = 0) {
  const auto operand = [&](std::int64_t rows) {
    constexpr Fp4ScaleLayout kLayout = Fp4ScaleLayout::tiles_128x4;
    return Fp4Operand{apart(1), apart(2), kLayout, fp4_scale_bytes(format, kLayout, rows, k)};
  };
  mm_fp4(runtime, {.m = m, .n = n, .k = k, .a = operand(m), .b = operand(n), .d = apart(3), .format = format},
         {.max_sms = max_sms});
  return last_fake_launch();
}

}  // namespace

TEST_CASE(
    "Blackwell's FP4 calls are one launch, which splits K or narrows its tiles where SMs would be idle") {
  Runtime runtime(options_for(0, 154));
  for (const Fp4Format format : {Fp4Format::nvfp4, Fp4Format::mxfp4}) {
    for (const Expected& expected : kLaunches) {
      INFO(expected.m << " x " << expected.n << " x " << expected.k);
      const int before = fake_launch_count();
      const FakeLaunch& launch =
          launch_of(runtime, expected.m, expected.n, expected.k, format, expected.max_sms);
      const auto params = launch.params_as<BlockScaledParams>();
      CHECK(launch.cluster == (contains(expected.program, "swap") ? expected.splits : 2));
      CHECK(fake_launch_count() == before + 1);
      CHECK(
          std::string_view(launch.kernel)
              .ends_with((format == Fp4Format::mxfp4 ? "mxfp4_" : "nvfp4_") + std::string(expected.program)));
      CHECK(std::array{launch.blocks, 1U << params.split_bits, params.token_rows, params.weight_rows} ==
            std::array{expected.blocks, expected.splits, expected.token_rows, expected.weight_rows});
    }
  }
}

TEST_CASE("80% of Blackwell's and Rubin's SMs get a tile of FP4 weights that exceed 8 MB") {
  const auto [minor, sm_count] = GENERATE(std::pair{0, 148}, std::pair{3, 160}, std::pair{7, 212});
  Runtime runtime(options_for(minor, sm_count));
  Strings misses;
  for (std::int64_t n = 1280; n <= 65536; n += n < 16384 ? 64 : 512) {
    for (const std::int64_t k : {1024, 2048, 2880, 4096, 5120, 7168, 8192, 14336, 16384, 28672}) {
      if (n * k * 9 / 16 <= 8'000'000) continue;
      for (const std::int64_t m : {1, 16, 17, 33, 65, 100, 128, 129, 257, 385, 513, 641, 769, 1024}) {
        // Every block has a tile, and loads weights for it.
        const unsigned blocks = launch_of(runtime, m, n, k).blocks;
        if (blocks < 0.8 * sm_count) misses.push_back(fmt::format("{} x {} x {}: {}", m, n, k, blocks));
      }
    }
  }
  INFO(sm_count << " SMs");
  CAPTURE(misses);
  CHECK(misses.empty());
}

TEST_CASE("Rubin's FP4 programs take the oversized shared memory, or else fall back on the family's code") {
  const std::string nvrtc = newer_nvrtc();
  if (nvrtc.empty()) return skip("INGOT_TEST_NEWER_NVRTC is not set");
  const bool oversized = GENERATE(true, false);
  RuntimeOptions options = options_for(7, 212, oversized ? kOversizedSharedBytes : 0);
  const Scratch cache;
  options.cache_dir = cache.path();
  options.nvrtc = nvrtc;
  Runtime runtime(options);
  CHECK(launch_of(runtime, 4096, 4096, 4096).compiled_for == (oversized ? 107 : 100));
}

}  // namespace ingot::test
