// Ingot's own FP4 GEMM programs for this GPU, against the product in double precision.
#include <utility>

#include "runtime/ops/mm_fp4/operator.h"
#include "tests/gpu/testbed.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::fp4_products {
namespace {

using bench::Fp4Problem;
using bench::Fp4Spec;

constexpr std::array kFormats = {Fp4Format::nvfp4, Fp4Format::mxfp4};
constexpr std::array kLayouts = {Fp4ScaleLayout::tiles_128x4, Fp4ScaleLayout::tiles_8x4,
                                 Fp4ScaleLayout::linear};

std::vector<Launch> own_programs(Testbed& testbed, const MmFp4Args& args) {
  namespace fp4 = ops::mm_fp4;
  const Operator& op = engine_of(testbed.runtime).registry().defined_by(fp4::kDefinition);
  FeatureValues values = unknown_features();
  values[fp4::kM] = static_cast<double>(args.m);
  values[fp4::kN] = static_cast<double>(args.n);
  values[fp4::kK] = static_cast<double>(args.k);
  values[fp4::kFormat] = static_cast<int>(args.format);
  values[fp4::kActivations] = static_cast<int>(args.activations);
  values[fp4::kBackend] = static_cast<int>(Fp4Backend::ingot);
  op.check_and_complete(values);
  std::vector<Launch> launches;
  for (const Program& program : op.manifest.programs) {
    if (can_run(program, testbed.gpu.environment(), values)) launches.push_back(testbed.pinned(program.id));
  }
  REQUIRE_FALSE(launches.empty());
  return launches;
}

void run(Testbed& testbed, Fp4Problem& problem, const Launch& launch) {
  mm_fp4(testbed.runtime, problem.fresh_args(mm_fp4_workspace_bytes(testbed.runtime, problem.args, launch)),
         launch);
}

void check_programs(Testbed& testbed, const Fp4Spec& spec, int max_sms = 0) {
  Fp4Problem problem(testbed.gpu, spec);
  for (Launch launch : own_programs(testbed, problem.args)) {
    INFO(launch.program << " on " << spec.m << " x " << spec.n << " x " << spec.k << ", activations "
                        << static_cast<int>(spec.activations));
    launch.max_sms = max_sms;
    run(testbed, problem, launch);
    check_none(problem.fault());
  }
}

// In both formats, with every kind of activation. K is rounded up to whole blocks.
void check_everywhere(Testbed& testbed, const Fp4Spec& spec, int max_sms = 0) {
  for (const Fp4Format format : kFormats) {
    for (const Activations activations : {Activations::fp4, Activations::bf16, Activations::fp16}) {
      Fp4Spec each = spec;
      each.format = format;
      each.activations = activations;
      if (format == Fp4Format::mxfp4) each.k += each.k % 32;
      check_programs(testbed, each, max_sms);
    }
  }
}

}  // namespace

TEST_CASE("F1, F2: FP4 products are right on and off the tile grid", "[fp4][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_everywhere(*testbed, {.m = 1, .n = 1, .k = 16, .alpha = {}});
  check_everywhere(*testbed, {.m = 16, .n = 256, .k = 1024});
  check_everywhere(*testbed, {.m = 5, .n = 1376, .k = 2368, .output_type = InputType::fp16});
  check_everywhere(*testbed, {.m = 37, .n = 131, .k = 3696});
  check_everywhere(*testbed, {.m = 130, .n = 300, .k = 720, .padded_rows = true});
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("FP4 blocks take many tiles in turn", "[fp4][large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_everywhere(*testbed, {.m = 1200, .n = 520, .k = 160}, 3);
}

TEST_CASE("FP4 blocks take tiles in turn from several bands of tokens, and with K in two parts or four",
          "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  if (testbed->is_hopper()) return not_applicable("these sizes are for Blackwell's programs");
  check_everywhere(*testbed, {.m = 2100, .n = 520, .k = 288}, 12);
  for (const Fp4Format format : kFormats) {
    for (const std::int64_t n : {620, 520})
      check_programs(*testbed, {.m = 70, .n = n, .k = 7168, .format = format}, 4);
  }
}

TEST_CASE("FP4 blocks share the tiles of a last, partial wave", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // 3, 5 or more tiles on these give runs that end with a tile, that cross into the next, and that lie inside
  // one.
  Fp4Problem problem(testbed->gpu, {.m = 40, .n = 600, .k = 16400});
  for (Launch launch : own_programs(*testbed, problem.args)) {
    for (const int sms : {2, 4, 7, 8, 13}) {
      INFO(launch.program << " on " << sms << " SMs");
      launch.max_sms = sms;
      run(*testbed, problem, launch);
      if (!check_none(problem.fault())) return;
      const std::vector<std::uint16_t> first = problem.output();
      run(*testbed, problem, launch);
      CHECK((problem.output() == first));
    }
  }
  check_everywhere(*testbed, {.m = 33, .n = 330, .k = 8192}, 4);
}

TEST_CASE("FP4 products are right with K in two parts or three, which share the tokens unevenly", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_programs(*testbed, {.m = 61, .n = 40, .k = 400});
  check_programs(*testbed, {.m = 61, .n = 40, .k = 672, .format = Fp4Format::mxfp4});
}

TEST_CASE("F3: FP4 scales are read in every layout", "[fp4][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (std::size_t i = 0; i < kLayouts.size(); ++i) {
    for (const std::int64_t k : {256, 416}) {
      check_everywhere(
          *testbed, {.m = 11, .n = 136, .k = k, .a_layout = kLayouts[i], .b_layout = kLayouts[(i + 1) % 3]});
    }
  }
}

TEST_CASE("F4: every FP4 scale is applied exactly, the subnormal ones too", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_everywhere(*testbed, {.m = 127, .n = 127, .k = 64, .every_scale = true});
}

TEST_CASE("BF16 activations take MXFP4 weights with any scale, on Blackwell", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  if (testbed->is_hopper()) return not_applicable("Hopper's BF16 weights overflow at the largest scales");
  check_programs(*testbed, {.m = 3,
                            .n = 523,
                            .k = 96,
                            .format = Fp4Format::mxfp4,
                            .activations = Activations::bf16,
                            .alpha = {},
                            .far_scales = true});
}

TEST_CASE("FP16 activations take MXFP4 weights with any scale", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Fp4Spec spec{.m = 3,
               .n = 523,
               .k = 32,
               .format = Fp4Format::mxfp4,
               .activations = Activations::fp16,
               .alpha = {},
               .far_scales = true};
  check_programs(*testbed, spec);
  spec.m = 147;
  spec.k = 160;
  spec.b_layout = Fp4ScaleLayout::linear;
  spec.padded_rows = true;
  check_programs(*testbed, spec, 2);
  // Long enough to be split among blocks.
  spec.m = 19;
  spec.k = 4128;
  spec.alpha = 0.0123F;
  spec.nan_scales = true;
  check_programs(*testbed, spec);
}

TEST_CASE("a NaN scale spoils its own row or column of an FP4 product, and no other", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_everywhere(*testbed, {.m = 37, .n = 131, .k = 400, .nan_scales = true});
  check_everywhere(
      *testbed, {.m = 7, .n = 140, .k = 4096, .output_type = InputType::fp16, .nan_scales = true, .seed = 2});
}

TEST_CASE("FP4 calls give the same bits again, in a graph and one after another", "[fp4][races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Activations activations = GENERATE(Activations::fp4, Activations::bf16);
  Fp4Problem problem(
      testbed->gpu,
      {.m = 9, .n = 200, .k = 4208, .activations = activations, .b_layout = Fp4ScaleLayout::linear});
  for (Launch launch : own_programs(*testbed, problem.args)) {
    INFO(launch.program);
    run(*testbed, problem, launch);
    if (!check_none(problem.fault())) return;
    const std::vector<std::uint16_t> first = problem.output();

    launch.pdl = true;
    MmFp4Args args = problem.fresh_args(mm_fp4_workspace_bytes(testbed->runtime, problem.args, launch));
    const MmFp4Pointers pointers{.a = std::exchange(args.a.data, nullptr),
                                 .d = std::exchange(args.d, nullptr)};
    const PreparedMmFp4 prepared = prepare_mm_fp4(testbed->runtime, args, launch);
    const Graph graph(testbed->gpu, [&] {
      for (int call = 0; call < 3; ++call) prepared.launch(testbed->gpu.stream(), pointers);
    });
    graph.replay();
    graph.replay();
    CHECK((problem.output() == first));
  }
}

}  // namespace ingot::test::fp4_products
