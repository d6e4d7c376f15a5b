// What `batch_invariant` does to the routes and launches of both GEMMs, over the fake driver.
#include "ingot/grouped_fp8_gemm.h"
#include "ingot/mm_fp4.h"
#include "kernels/mm_fp4/params.h"
#include "runtime/engine/engine.h"
#include "runtime/inspect/shape_file.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tests/support/scratch.h"

namespace ingot::test::batch_invariance {
namespace {

MmFp4Args fp4_call(std::int64_t m, bool batch_invariant) {
  constexpr std::int64_t kN = 256;
  constexpr std::int64_t kK = 4096;
  const auto operand = [](std::int64_t rows) {
    constexpr Fp4ScaleLayout kLayout = Fp4ScaleLayout::tiles_128x4;
    return Fp4Operand{apart(1), apart(2), kLayout, fp4_scale_bytes(Fp4Format::nvfp4, kLayout, rows, kK)};
  };
  return {.m = m,
          .n = kN,
          .k = kK,
          .a = operand(m),
          .b = operand(kN),
          .d = apart(3),
          .workspace = apart(4),
          .workspace_bytes = 1 << 30,
          .batch_invariant = batch_invariant};
}

GroupedFp8GemmArgs packed_call(bool batch_invariant, Epilogue epilogue = Epilogue::none) {
  return {.m = 256,
          .n = 512,
          .k = 512,
          .groups = 2,
          .scale_format = ScaleFormat::ue8m0,
          .epilogue = epilogue,
          .batch_invariant = batch_invariant};
}

struct InvarianceFixture {
  InvarianceFixture() { options.driver = INGOT_FAKE_DRIVER; }

  void use_blackwell() { driver.gpus = {{.major = 10, .minor = 0, .name = "Blackwell", .sm_count = 148}}; }

  FakeDriver& driver = reset_fake_driver();
  RuntimeOptions options = shared_cache_options();
  Scratch scratch;
};

}  // namespace

TEST_CASE_METHOD(InvarianceFixture, "R8: batch-invariant FP4 calls on Hopper never split K") {
  using kernels::mm_fp4::ManyRowsParams;
  driver.params_bytes = sizeof(ManyRowsParams);
  driver.params_of = "_many_";
  options.batch_invariant = GENERATE(false, true);
  Runtime runtime(options);
  for (const std::int64_t m : {1, 16, 17, 33, 65, 20000}) {
    INFO(m);
    mm_fp4(runtime, fp4_call(m, !options.batch_invariant));
    REQUIRE(contains(last_fake_launch().kernel, "_many_"));
    CHECK(last_fake_launch().params_as<ManyRowsParams>().sharing.blocks == 0);
  }
  CHECK(runtime.counters().fallbacks == 0);

  mm_fp4(runtime, fp4_call(1, false), {.program = "many_nvfp4_fp16_m32_n128"});
  CHECK((last_fake_launch().params_as<ManyRowsParams>().sharing.blocks == 0) == options.batch_invariant);
}

TEST_CASE_METHOD(InvarianceFixture, "R8: batch-invariant calls on Blackwell keep to one design") {
  use_blackwell();
  Runtime runtime(options);
  CHECK(prepare_mm_fp4(runtime, fp4_call(1, false)).program() == "nvfp4_bs_swap");
  CHECK(prepare_mm_fp4(runtime, fp4_call(1, true)).program() == "nvfp4_bs_n256");
  CHECK(prepare_grouped_fp8_gemm(runtime, packed_call(false)).program() == "split_k");
  CHECK(prepare_grouped_fp8_gemm(runtime, packed_call(true)).program() == "fp32_n128");
  CHECK(prepare_grouped_fp8_gemm(runtime, packed_call(true, Epilogue::swiglu)).program() == "fp32_swiglu");
  CHECK(runtime.counters().fallbacks == 0);

  options.batch_invariant = true;
  Runtime imposing(options);
  CHECK(prepare_grouped_fp8_gemm(imposing, packed_call(false)).program() == "fp32_n128");
}

TEST_CASE_METHOD(InvarianceFixture, "R8: only programs that sum alike admit batch-invariant calls") {
  Runtime runtime(options);
  const std::map<std::string, Strings> admitted = {
      {"grouped_fp8_gemm", {"sm90_few_rows.cuh", "sm90_many_rows.cuh", "sm100_promoting.cuh"}},
      {"mm_fp4", {"sm90_many_rows.cuh", "sm100_many_rows.cuh", "sm100_weight_only.cuh"}}};
  for (const auto& [op, sources] : admitted) {
    const Manifest& manifest = engine_of(runtime).registry().named(op).manifest;
    const Feature& feature = *manifest.features.find("batch_invariant");
    for (const Program& program : manifest.programs) {
      if (program.helper) continue;
      INFO(program.id);
      const bool admits = std::ranges::all_of(program.limits, [&](const Condition& limit) {
        return limit.feature != feature.domain.feature || limit.holds(feature.parse("on"));
      });
      CHECK(admits == (std::ranges::count(sources, fs::path(program.source).filename().string()) == 1));
    }
  }
}

TEST_CASE_METHOD(InvarianceFixture, "R8: no pin or back end overrides batch invariance") {
  Runtime runtime(options);
  constexpr std::string_view kReason = "needs batch_invariant in [off], but it is on";
  MmFp4Args args = fp4_call(1, true);
  for (const char* program : {"few_nvfp4_fp4_m8_w4", "cublaslt_16bit"}) {
    check_error(error_of([&] { mm_fp4(runtime, args, {.program = program}); }), ErrorCode::invalid_argument,
                {"'program'", program, kReason});
  }
  for (const Fp4Backend backend : {Fp4Backend::cublaslt, Fp4Backend::cudnn}) {
    args.backend = backend;
    check_error(error_of([&] { mm_fp4(runtime, args); }), ErrorCode::no_route, {"pinned", kReason});
  }
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(InvarianceFixture, "R8: a table that knows nothing of batch invariance cannot break it") {
  options.route_files = {scratch.write(
      "table.json",
      R"({"schema": 1, "op": "mm_fp4", "rules": [{"id": "ours", "use": ["few_nvfp4_fp4_m16_w4"]}]})")};
  Runtime runtime(options);
  CHECK(prepare_mm_fp4(runtime, fp4_call(1, false)).program() == "few_nvfp4_fp4_m16_w4");
  CHECK(prepare_mm_fp4(runtime, fp4_call(1, true)).program().starts_with("many_"));
  CHECK(runtime.counters().fallbacks == 1);
}

TEST_CASE_METHOD(InvarianceFixture, "a recording says which calls were batch-invariant, and reads back") {
  options.record_shapes = scratch / "shapes.jsonl";
  Runtime asking(options);
  options.batch_invariant = true;
  Runtime imposing(options);
  (void)prepare_mm_fp4(asking, fp4_call(1, false));
  (void)prepare_mm_fp4(asking, fp4_call(1, true));
  (void)prepare_mm_fp4(imposing, fp4_call(2, false));
  (void)prepare_grouped_fp8_gemm(asking, packed_call(false));
  (void)prepare_grouped_fp8_gemm(asking, packed_call(true));
  (void)prepare_grouped_fp8_gemm(imposing, packed_call(false, Epilogue::swiglu));
  const Strings recorded =
      names_of(read_shapes(options.record_shapes, engine_of(asking).registry(), ""), [](const Shape& shape) {
        const Feature& feature = *shape.op->manifest.features.find("batch_invariant");
        return feature.format(shape.values[feature.domain.feature]);
      });
  CHECK(join(recorded, " ") == "off on on off on on");
}

}  // namespace ingot::test::batch_invariance
