// The MoE layer's host side, through the public API and over the fake driver.
#include "ingot/moe.h"

#include "kernels/moe_routing/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::moe {
namespace {

using kernels::moe_routing::CombineParams;

struct MoeFixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  MoeLayerArgs layer{.tokens = 32,
                     .hidden = 4096,
                     .intermediate = 256,
                     .experts = 512,
                     .top_k = 10,
                     .x = apart(1),
                     .topk_ids = apart(2),
                     .topk_weights = apart<float>(3),
                     .gate_up = apart(4),
                     .gate_up_scales = apart(5),
                     .down = apart(6),
                     .down_scales = apart(7),
                     .out = apart(8),
                     .workspace = apart(9),
                     .workspace_bytes = std::int64_t{1} << 40};
};

}  // namespace

TEST_CASE("the most rows of a dispatch are what the worst choices take") {
  CHECK(moe_dispatch_rows({.tokens = 1, .experts = 512, .top_k = 10}) == 1280);
  // 512 segments of one row each leave 2048 rows, which fill 16 more.
  CHECK(moe_dispatch_rows({.tokens = 256, .experts = 512, .top_k = 10}) == 67584);
  CHECK(moe_dispatch_rows({.tokens = 33, .experts = 1, .top_k = 1, .alignment = 32}) == 64);
  CHECK(moe_dispatch_rows({.tokens = 33, .experts = 9, .top_k = 3, .layout = GroupLayout::indptr}) == 99);
  CHECK(moe_dispatch_rows({.tokens = 0, .experts = 9, .top_k = 3}) == 0);
  check_error(error_of([] {
                (void)moe_dispatch_rows({.tokens = 4096, .experts = 2048, .top_k = 1, .alignment = 1 << 20});
              }),
              ErrorCode::invalid_argument, {"alignment", "2147483648 rows"});
}

TEST_CASE_METHOD(MoeFixture, "a workspace that is enough for a batch is enough for every smaller one") {
  layer.alignment = GENERATE(0, 32, 128);
  std::int64_t smaller = 0;
  for (layer.tokens = 0; layer.tokens < 300; ++layer.tokens) {
    const std::int64_t bytes = moe_layer_workspace_bytes(layer);
    REQUIRE(bytes >= smaller);
    REQUIRE(bytes >= layer.tokens * layer.top_k * layer.hidden * 2);
    REQUIRE((bytes == 0) == (layer.tokens == 0));
    smaller = bytes;
  }
}

TEST_CASE_METHOD(MoeFixture, "the MoE layer is four launches with no wait, on each architecture") {
  const FakeGpu gpu = GENERATE(FakeGpu{}, FakeGpu{10, 0}, FakeGpu{10, 3}, FakeGpu{10, 7});
  driver.gpus = {gpu};
  layer.scale_format = gpu.major == 10 ? ScaleFormat::ue8m0 : ScaleFormat::fp32;
  moe_layer(runtime, layer, {.stream = address<CUstream_st>(8)});
  CHECK(driver.launches == 4);
  CHECK((driver.synchronisations == 0 && driver.allocations_of_calls() == 0));
  CHECK(last_fake_launch().kernel == std::string_view("ingot_moe_routing_combine"));
  CHECK(last_fake_launch().stream == address<CUstream_st>(8));
  CHECK(last_fake_launch().pdl);
  moe_layer(runtime, {.hidden = 16, .intermediate = 128, .experts = 1, .top_k = 1});
  CHECK(driver.launches == 4);
}

TEST_CASE_METHOD(MoeFixture, "a prepared MoE layer takes other pointers for one launch, and wants them all") {
  driver.params_bytes = sizeof(CombineParams);
  MoeLayerArgs partial = layer;
  partial.workspace = nullptr;
  partial.down = nullptr;
  const PreparedMoeLayer prepared = prepare_moe_layer(runtime, partial);
  CHECK(prepared.program().starts_with("swiglu_"));
  check_error(error_of([&] { prepared.launch(nullptr, {.down = layer.down}); }), ErrorCode::invalid_argument,
              {"workspace", "null"});
  check_error(error_of([&] { prepared.launch(nullptr, {.workspace = layer.workspace}); }),
              ErrorCode::invalid_argument, {"down", "null"});
  CHECK(driver.launches == 0);
  prepared.launch(nullptr, {.down = layer.down, .out = apart(11), .workspace = apart(10)});
  auto params = last_fake_launch().params_as<CombineParams>();
  CHECK((params.d == apart(10) && params.out == apart(11) && params.weights == layer.topk_weights));
  prepared.launch(nullptr, {.down = layer.down, .workspace = layer.workspace});
  params = last_fake_launch().params_as<CombineParams>();
  CHECK((params.d == layer.workspace && params.out == layer.out));
}

TEST_CASE_METHOD(MoeFixture, "the MoE layer's output may be its input, and may overlap nothing else") {
  const PreparedMoeLayer prepared = prepare_moe_layer(runtime, layer);
  const auto check_refused = [&](void* out, std::string_view other) {
    MoeLayerArgs spoilt = layer;
    spoilt.out = out;
    check_error(error_of([&] { moe_layer(runtime, spoilt); }), ErrorCode::invalid_argument,
                {"'out'", "must not overlap", other});
    check_error(error_of([&] { prepared.launch(nullptr, {.out = out}); }), ErrorCode::invalid_argument,
                {other});
  };
  check_refused(apart(1, 4096UL * 2), "'x'");
  check_refused(apart(2, 32 * 10 * 4 - 16), "'topk_ids'");
  check_refused(apart(3), "'topk_weights'");
  check_refused(apart(4, (1 << 30) - 16), "'gate_up'");
  check_refused(apart(7, 512 * 32 * 2 * 4 - 16), "'down_scales'");
  check_refused(apart(8, (std::uintptr_t{1} << 44) - 256), "'workspace'");
  CHECK(driver.launches == 0);
  layer.out = apart(1);
  moe_layer(runtime, layer);
  layer.out_row_stride = 8192;
  CHECK(error_of([&] { moe_layer(runtime, layer); }).argument() == "out");
}

TEST_CASE_METHOD(MoeFixture, "a MoE layer one of whose programs cannot be had launches none of the others") {
  const Scratch scratch;
  RuntimeOptions options = fake_options();
  options.record_shapes = scratch / "shapes.jsonl";
  {
    Runtime recording(options);
    moe_layer(recording, layer);
  }
  options.record_shapes.clear();
  options.cache_dir = scratch / "cache";
  Runtime prewarming(options);
  options.no_compile = true;
  prewarming.prewarm({.arch = "sm_90", .op = "grouped_fp8_gemm", .shapes = scratch / "shapes.jsonl"});
  driver.launches = 0;
  Runtime lacking(options);
  check_error(error_of([&] { moe_layer(lacking, layer); }), ErrorCode::not_cached, {"moe_routing"});
  CHECK(driver.launches == 0);

  // The recorded shapes name every step.
  prewarming.prewarm({.arch = "sm_90", .shapes = scratch / "shapes.jsonl"});
  Runtime served(options);
  moe_layer(served, layer);
  CHECK(driver.launches == 4);
}

}  // namespace ingot::test::moe
