// How many SMs the grouped GEMM's Blackwell routes keep busy, and what each of them loads.
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tests/emulator/tests/edited.h"
#include "tests/gpu/gemm_specs.h"

namespace ingot::test::fp8_bounds {
namespace {

using kernels::ceil_div;
using std::int64_t;

// `experts` of the groups have `rows` rows each.
struct Case {
  int64_t experts;
  int64_t rows;
  int64_t n;
  int64_t k;
  Epilogue epilogue;
  ScaleFormat scales;
  GroupLayout layout = GroupLayout::contiguous;

  [[nodiscard]] int64_t weight_bytes() const { return experts * n * k; }

  // 80%. But the 128 columns that share an output scale are one cluster's, which has at most eight blocks.
  [[nodiscard]] int64_t least_busy(int64_t sms) const {
    const int64_t clusters = experts * ceil_div<int64_t>(rows, 128) * n / 256;
    return std::min(ceil_div<int64_t>(sms * 4, 5), epilogue == Epilogue::swiglu ? 8 * clusters : sms);
  }

  [[nodiscard]] GroupedFp8GemmArgs args() const {
    const int64_t m =
        experts * (layout == GroupLayout::contiguous ? ceil_div<int64_t>(rows, 128) * 128 : rows);
    GroupedFp8GemmArgs args{.m = m, .n = n, .k = k, .groups = experts, .valid_rows = experts * rows};
    args.scale_format = scales;
    args.layout = layout;
    args.epilogue = epilogue;
    return args;
  }
};

std::string describe(const Case& c) {
  return fmt::format("{} x {} rows, n {}, k {}, epilogue {}, scales {}", c.experts, c.rows, c.n, c.k,
                     static_cast<int>(c.epilogue), static_cast<int>(c.scales));
}

// From the launch alone: the blocks of those clusters that have a tile.
int64_t planned_busy_blocks(Testbed& testbed, const Case& c) {
  const ops::grouped_fp8_gemm::Call call(engine_of(testbed.runtime), c.args(), testbed.gpu.launch(),
                                         Nulls::allowed);
  const int64_t tile_m =
      int64_t{call.kernel->program().params.at("TILE_M")} * (call.kernel->build().cluster == 2 ? 2 : 1);
  const int64_t tiles = c.experts * ceil_div(c.rows, tile_m) *
                        ceil_div<int64_t>(c.n, c.epilogue == Epilogue::swiglu ? 256 : call.tile_n());
  return std::min<int64_t>(call.grid.x, tiles * call.build.cluster);
}

// Of the routed call, on zeros.
emulator::Counts counts_of(Testbed& testbed, const Case& c) {
  GroupedFp8GemmArgs args = c.args();
  const auto bytes = [](int64_t count) { return static_cast<std::size_t>(count); };
  const bench::Buffer labels(testbed.gpu,
                             bench::contiguous_labels(Runs(bytes(c.experts), c.rows), 128, args.m));
  const bench::Buffer zeros(testbed.gpu, bytes(std::max(c.weight_bytes(), args.m * c.k)));
  const bench::Buffer d(testbed.gpu, bytes(args.m * c.n * 2));
  const bench::Buffer d_scales(testbed.gpu, bytes(args.m * c.n));
  zeros.fill(0);
  args.a = args.b = args.a_scales = args.b_scales = zeros.data();
  args.m_indices = labels.data<std::int32_t>();
  args.d = d.data();
  if (c.epilogue == Epilogue::swiglu) args.d_scales = d_scales.data();
  return test::counts_of(testbed.gpu, [&] { grouped_fp8_gemm(testbed.runtime, args, testbed.gpu.launch()); });
}

TEST_CASE("M8: with few tiles, at least 80% of the SMs load the weights, once", "[.emulator][sized]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  const auto sms = static_cast<int64_t>(testbed->gpu.environment().sm_count);
  for (const Case& c : {Case{10, 1, 512, 4096, Epilogue::swiglu, ScaleFormat::ue8m0},
                        {10, 1, 512, 4096, Epilogue::none, ScaleFormat::fp32},
                        {1, 128, 7168, 7168, Epilogue::none, ScaleFormat::ue8m0}}) {
    INFO(describe(c));
    const emulator::Counts counts = counts_of(*testbed, c);
    const auto busy = static_cast<int64_t>(counts.busy_blocks);
    CHECK(busy >= c.least_busy(sms));
    CHECK(busy == planned_busy_blocks(*testbed, c));
    // Beside the weights there are the tokens, in boxes of 8 rows, and the last tile's overhang.
    const auto loaded = static_cast<double>(counts.bytes_delivered) / static_cast<double>(c.weight_bytes());
    CHECK(loaded <= (c.rows == 1 ? 1.25 : 2.5));
  }
}

TEST_CASE("M8: wherever the weights exceed 8 MB, the launch has tiles for 80% of the SMs",
          "[.emulator][sized]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  const auto sms = static_cast<int64_t>(testbed->gpu.environment().sm_count);
  int cases = 0;
  for (const int64_t experts : {1, 2, 4, 6, 8, 10, 16, 30, 64, 200}) {
    for (const int64_t rows : {1, 7, 33, 64, 65, 128, 129, 256, 300, 1024}) {
      for (const int64_t n : {256, 512, 768, 1536, 2112, 4096, 7168, 18432}) {
        for (const int64_t k : {256, 512, 768, 2048, 4096, 7168, 16384}) {
          for (unsigned choice = 0; choice < 4; ++choice) {
            const Case c{experts,
                         rows,
                         n,
                         k,
                         static_cast<Epilogue>(choice % 2),
                         kScaleFormats[choice / 2],
                         GroupLayout::indptr};
            if (c.weight_bytes() <= 8'000'000 || (c.epilogue == Epilogue::swiglu && n % 256 != 0)) continue;
            INFO(describe(c));
            CHECK(planned_busy_blocks(*testbed, c) >= c.least_busy(sms));
            ++cases;
          }
        }
      }
    }
  }
  CHECK(cases > 10'000);
}

TEST_CASE("M8: in dense work and prefill, an SM loads 64 operand bytes for each cycle of MMA",
          "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  constexpr std::uint64_t kMultiplyAddsPerCycle = 8192;
  for (unsigned choice = 0; choice < 4; ++choice) {
    const Case c{
        choice < 2 ? 1 : 4,       choice < 2 ? 2048 : 512, 3072, 128, static_cast<Epilogue>(choice % 2),
        kScaleFormats[choice / 2]};
    INFO(describe(c));
    const emulator::Counts counts = counts_of(*testbed, c);
    CHECK(counts.multiply_adds == static_cast<std::uint64_t>(c.weight_bytes() * c.rows));
    CHECK(counts.bytes_delivered == 64 * counts.multiply_adds / kMultiplyAddsPerCycle);
  }
}

}  // namespace
}  // namespace ingot::test::fp8_bounds
