// The costs that the GEMMs' plans take from the route tables, over the fake driver.
#include <fmt/format.h>

#include "ingot/grouped_fp8_gemm.h"
#include "ingot/mm_fp4.h"
#include "kernels/grouped_fp8_gemm/params.h"
#include "kernels/mm_fp4/sm100_params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::cost_rules {
namespace {

// The blocks, those of a cluster, and the bytes of the workspace or else the columns of a tile.
using Plan = std::array<std::int64_t, 3>;

Runtime runtime_on(int major, int sm_count, std::string_view program, const Strings& tables = {}) {
  FakeDriver& driver = reset_fake_driver();
  driver.gpus = {{.major = major, .minor = 0, .sm_count = sm_count}};
  driver.params_of = program.starts_with("split_k") ? "split_k" : "bs_swap";
  driver.params_bytes = program.starts_with("split_k") ? sizeof(kernels::grouped_fp8_gemm::Params)
                                                       : sizeof(kernels::mm_fp4::BlockScaledParams);
  RuntimeOptions options = fake_options();
  options.route_files = tables;
  return Runtime(options);
}

Plan plan_of(Runtime& runtime, std::string_view program, std::int64_t m, std::int64_t n, std::int64_t k) {
  const Launch launch{.program = program};
  const bool grouped = program.starts_with("split_k");
  const bool swapped = program.ends_with("swap");
  std::int64_t last = 0;
  if (grouped) {
    grouped_fp8_gemm(runtime,
                     {.m = m,
                      .n = n,
                      .k = k,
                      .groups = 1,
                      .a = apart(1),
                      .a_scales = apart(2),
                      .b = apart(3),
                      .b_scales = apart(4),
                      .m_indices = apart<std::int32_t>(5),
                      .d = apart(6),
                      .valid_rows = m},
                     launch);
    last = last_fake_launch().params_as<kernels::grouped_fp8_gemm::Params>().tile_n;
  } else {
    const auto operand = [&](std::int64_t rows) {
      constexpr auto kLayout = Fp4ScaleLayout::tiles_128x4;
      return Fp4Operand{apart(1), apart(2), kLayout, fp4_scale_bytes(Fp4Format::nvfp4, kLayout, rows, k)};
    };
    MmFp4Args args{.m = m, .n = n, .k = k, .a = operand(m), .b = operand(n), .d = apart(3)};
    if (program.starts_with("pair")) {
      args.a = {.data = args.a.data};
      args.activations = Activations::bf16;
    }
    args.workspace_bytes = mm_fp4_workspace_bytes(runtime, args, launch);
    args.workspace = apart(4);
    mm_fp4(runtime, args, launch);
    last = swapped ? last_fake_launch().params_as<kernels::mm_fp4::BlockScaledParams>().weight_rows
                   : args.workspace_bytes;
  }
  return {last_fake_launch().blocks, last_fake_launch().cluster, last};
}

}  // namespace

TEST_CASE("the built-in costs give each design its known plans") {
  struct Known {
    int major;
    int sm_count;
    const char* program;
    std::uint32_t digest;  // of its plans for the shapes below, which changes with any of its costs
  };
  for (const Known& known : {Known{9, 132, "many_nvfp4_fp16_m64_n128", 0x925AD0D4},
                             {10, 148, "pair_nvfp4_bf16", 0xD68BA5F8},
                             {10, 148, "nvfp4_bs_swap", 0xEC0D2D34},
                             {10, 148, "split_k", 0xD43D043E}}) {
    Runtime runtime = runtime_on(known.major, known.sm_count, known.program);
    std::uint32_t digest = 0;
    for (const std::int64_t m : {1, 33, 64, 128, 500}) {
      for (std::int64_t n = 128; n < 40'000; n += 128 + n / 1024 * 128) {
        for (std::int64_t k = 128; k < 40'000; k += 128 + k / 1024 * 128) {
          for (const std::int64_t number : plan_of(runtime, known.program, m, n, k))
            digest = digest * 1'000'003 + static_cast<std::uint32_t>(number);
        }
      }
    }
    INFO(known.program);
    CHECK(digest == known.digest);
  }
}

TEST_CASE("a table's cost replaces the built-in one where its rule holds, and the others stay") {
  struct Change {
    const char* op;
    const char* program;
    const char* costs;
    std::int64_t n;
    std::int64_t k;
    std::array<std::int64_t, 2> blocks;  // before and after
  };
  const Scratch scratch;
  for (const Change& change :
       {Change{"mm_fp4", "many_nvfp4_fp16_m64_n128", R"("exchange": 1000)", 9216, 16384, {132, 72}},
        {"mm_fp4", "many_nvfp4_fp16_m64_n128", R"("second_exchange": 1000)", 9216, 16384, {132, 72}},
        {"mm_fp4", "pair_nvfp4_bf16", R"("busy_percent": 0)", 10240, 2048, {132, 80}},
        {"mm_fp4", "nvfp4_bs_swap", R"("cluster_exchange": 100000)", 1024, 8192, {116, 64}},
        {"grouped_fp8_gemm", "split_k", R"("cluster_exchange": 100000)", 128, 8192, {96, 32}}}) {
    INFO(change.program << " with " << change.costs);
    const std::string table = scratch.write("table.json", fmt::format(
                                                              R"({{"schema": 1, "op": "{}", "rules": [],
             "cost_rules": [{{"id": "ours", "when": {{"m": {{"min": 64}}}}, "costs": {{{}}}}}]}})",
                                                              change.op, change.costs));
    Runtime runtime = runtime_on(contains(change.program, "many") ? 9 : 10, 132, change.program, {table});
    CHECK(plan_of(runtime, change.program, 63, change.n, change.k)[0] == change.blocks[0]);
    CHECK(plan_of(runtime, change.program, 64, change.n, change.k)[0] == change.blocks[1]);
  }
}

TEST_CASE("a faulty cost rule keeps a runtime from being created") {
  const Scratch scratch;
  const auto check_refused = [&](const char* op, const char* rest, std::string_view cause) {
    const std::string table = scratch.write(
        "table.json",
        fmt::format(R"({{"schema": 1, "op": "{}", "rules": [], "cost_rules": [{{"id": "ours", {}}}]}})", op,
                    rest));
    check_error(error_of([&] { runtime_on(9, 132, "", {table}); }), ErrorCode::invalid_file, {cause});
  };
  check_refused("mm_fp4", R"("costs": {"exchange": -1})", "exchange");
  check_refused("mm_fp4", R"("costs": {"busy_percent": 101})", "busy_percent");
  check_refused("mm_fp4", R"("costs": {"busy_bytes": 1})", "busy_bytes");
  check_refused("mm_fp4", R"("costs": {})", "gives none");
  check_refused("mm_fp4", R"("costs": {"exchange": 1}, "use": ["nvfp4_bs_swap"])", "'use'");
  check_refused("fp8_quantize", R"("costs": {"exchange": 1})", "takes no 'cost_rules'");
}

}  // namespace ingot::test::cost_rules
