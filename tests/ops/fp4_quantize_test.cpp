// The FP4 quantisers' host side, through the public API and over the fake driver.
#include "ingot/fp4_quantize.h"

#include "kernels/fp4_quantize/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tests/support/scratch.h"

namespace ingot::test::fp4_quantize {
namespace {

using kernels::fp4_quantize::RowParams;

template <class Args>
using Refusals = std::vector<std::pair<std::string_view, void (*)(Args&)>>;

template <class Args>
Args sound_rows() {
  return {.m = 130,
          .k = 96,
          .x = apart(1),
          .q = apart(2, 8),
          .scales = apart(3, 4),
          .global_scale = apart<float>(4),
          .scale_layout = Fp4ScaleLayout::tiles_128x4,
          .scale_bytes = 2048};
}

template <class A>
Refusals<A> row_refusals() {
  return {
      {"m", [](A& a) { a.m = -1; }},
      {"m", [](A& a) { a.m = INT64_MAX; }},
      {"k", [](A& a) { a.k = 24; }},
      {"k", [](A& a) { a.k = 48, a.format = Fp4Format::mxfp4; }},
      {"x", [](A& a) { a.x = nullptr; }},
      {"x", [](A& a) { a.x = address(8); }},
      {"q", [](A& a) { a.q = address(4); }},
      {"scales", [](A& a) { a.scales = nullptr; }},
      {"scales", [](A& a) { a.scales = address(2); }},
      {"global_scale", [](A& a) { a.global_scale = address<float>(2); }},
      {"global_scale",
       [](A& a) { a.global_scale = address<float>(4), a.format = Fp4Format::mxfp4, a.scale_bytes = 1024; }},
      {"format", [](A& a) { a.format = Fp4Format{2}; }},
      {"scale_layout", [](A& a) { a.scale_layout = Fp4ScaleLayout::unstated; }},
      {"scale_layout", [](A& a) { a.scale_layout = Fp4ScaleLayout{4}; }},
      {"scale_bytes", [](A& a) { a.scale_bytes = 2047; }},
      {"x_row_stride", [](A& a) { a.x_row_stride = 100; }},
      {"x_row_stride", [](A& a) { a.x_row_stride = 88; }},
      {"q_row_bytes", [](A& a) { a.q_row_bytes = 52; }},
      {"q_row_bytes", [](A& a) { a.q_row_bytes = std::int64_t{1} << 32; }}};
}

struct Fp4QuantizeFixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  QuantizeFp4Args rows = sound_rows<QuantizeFp4Args>();
  ConvertFp4ScalesArgs scales{.groups = 3,
                              .rows = 130,
                              .k = 96,
                              .from = apart(1, 1),
                              .to = apart(2),
                              .from_layout = Fp4ScaleLayout::linear,
                              .to_layout = Fp4ScaleLayout::tiles_128x4,
                              .from_bytes = 780,
                              .to_bytes = 2048};

  template <class Args>
  void check_refusals(void (*function)(Runtime&, const Args&, const Launch&), const Args& sound,
                      const Refusals<Args>& refusals) {
    for (const auto& [argument, spoil] : refusals) {
      Args args = sound;
      spoil(args);
      CHECK(error_of([&] { function(runtime, args, {}); }).argument() == argument);
    }
    check_error(error_of([&] { function(runtime, sound, {.max_sms = -1}); }), ErrorCode::invalid_argument,
                {"max_sms"});
    CHECK(driver.launches == 0);
    function(runtime, sound, {});
    CHECK(driver.launches == 1);
  }
};

}  // namespace

TEST_CASE_METHOD(Fp4QuantizeFixture, "quantize_fp4 refuses a bad argument by name") {
  auto refusals = row_refusals<QuantizeFp4Args>();
  refusals.emplace_back("input_type", [](QuantizeFp4Args& a) { a.input_type = InputType::e4m3; });
  using A = QuantizeFp4Args;
  refusals.insert(refusals.end(), {{"global_scale", [](A& a) { a.global_scale = nullptr; }},
                                   {"q", [](A& a) { a.q = apart(1, 130 * 192 - 8); }},
                                   {"q", [](A& a) { a.global_scale = apart<float>(2, 64); }},
                                   {"scales", [](A& a) { a.scales = apart(1, 130 * 192 - 4); }},
                                   {"scales", [](A& a) { a.scales = apart(2, 130 * 48 + 4); }},
                                   {"scales", [](A& a) { a.global_scale = apart<float>(3, 2048); }}});
  check_refusals(quantize_fp4, rows, refusals);
  rows.scale_bytes = 780;
  check_error(error_of([&] { quantize_fp4(runtime, rows); }), ErrorCode::invalid_argument,
              {"2048", "linear"});
}

TEST_CASE_METHOD(Fp4QuantizeFixture, "quantize_mxfp8 refuses a bad argument by name") {
  using A = QuantizeMxfp8Args;
  check_refusals<A>(
      quantize_mxfp8,
      {130, 96, apart(1), apart(2), apart(3), InputType::bf16, Fp4ScaleLayout::tiles_128x4, 1024},
      {{"k", [](A& a) { a.k = 48; }},
       {"q", [](A& a) { a.q = apart(2, 8); }},
       {"q_row_stride", [](A& a) { a.q_row_stride = 104; }},
       {"scale_layout", [](A& a) { a.scale_layout = Fp4ScaleLayout::unstated; }},
       {"scale_bytes", [](A& a) { a.scale_bytes = 2048; }}});
}

TEST_CASE_METHOD(Fp4QuantizeFixture, "dequantize_fp4 refuses a bad argument by name") {
  auto refusals = row_refusals<DequantizeFp4Args>();
  refusals.emplace_back("output_type", [](DequantizeFp4Args& a) { a.output_type = InputType::e4m3; });
  using A = DequantizeFp4Args;
  refusals.insert(refusals.end(), {{"x", [](A& a) { a.q = apart(1, 130 * 192 - 8); }},
                                   {"x", [](A& a) { a.scales = apart(1, 64); }},
                                   {"x", [](A& a) { a.global_scale = apart<float>(1, 64); }}});
  check_refusals(dequantize_fp4, sound_rows<DequantizeFp4Args>(), refusals);
}

TEST_CASE_METHOD(Fp4QuantizeFixture, "convert_fp4_scales refuses a bad argument by name") {
  using A = ConvertFp4ScalesArgs;
  check_refusals<A>(convert_fp4_scales, scales,
                    {{"groups", [](A& a) { a.groups = 0; }},
                     {"rows", [](A& a) { a.rows = INT64_MAX; }},
                     {"k", [](A& a) { a.k = 0; }},
                     {"from", [](A& a) { a.from = nullptr; }},
                     {"to", [](A& a) { a.to = address(2); }},
                     {"to", [](A& a) { a.from = a.to; }},
                     {"to", [](A& a) { a.to = apart(1, 3UL * 780); }},
                     {"to", [](A& a) { a.from = apart(2, 3 * 2048 - 1); }},
                     {"from_layout", [](A& a) { a.from_layout = Fp4ScaleLayout::unstated; }},
                     {"to_layout", [](A& a) { a.to_layout = Fp4ScaleLayout::unstated; }},
                     {"from_bytes", [](A& a) { a.format = Fp4Format::mxfp4; }},
                     {"to_bytes", [](A& a) { a.to_layout = Fp4ScaleLayout::tiles_8x4; }}});
}

TEST_CASE_METHOD(Fp4QuantizeFixture, "an FP4 quantiser with no rows launches nothing") {
  constexpr auto kTiles = Fp4ScaleLayout::tiles_128x4;
  quantize_fp4(runtime, {.k = 16, .scale_layout = kTiles});
  prepare_quantize_fp4(runtime, {.k = 16, .scale_layout = kTiles}).launch(nullptr);
  dequantize_fp4(runtime, {.k = 16, .scale_layout = kTiles});
  convert_fp4_scales(runtime, {.k = 16, .from_layout = kTiles, .to_layout = kTiles});
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(Fp4QuantizeFixture,
                 "an FP4 quantiser's grid follows its work and max_sms, on Blackwell too") {
  driver.gpus.push_back({.major = 10, .name = "NVIDIA B200", .sm_count = 148});
  const FakeLaunch& last = last_fake_launch();
  quantize_fp4(runtime, rows, {.device = 1});
  CHECK((last.compiled_for == 100 && last.blocks == 4 && !last.pdl));
  rows.m = 1;
  rows.k = 7168;
  rows.scale_bytes = fp4_scale_bytes(rows.format, rows.scale_layout, rows.m, rows.k);
  quantize_fp4(runtime, rows, {.device = 0});
  CHECK(last.blocks == 56);
  quantize_fp4(runtime, rows, {.device = 0, .pdl = true, .max_sms = 3});
  CHECK((last.compiled_for == 90 && last.blocks == 12 && last.pdl));
  convert_fp4_scales(runtime, scales, {.device = 0});
  CHECK(last.blocks == 6);
}

TEST_CASE_METHOD(Fp4QuantizeFixture, "a prepared FP4 quantiser takes pointers for one launch only") {
  driver.params_bytes = sizeof(RowParams);
  rows.x = nullptr;
  rows.global_scale = nullptr;
  rows.input_type = InputType::fp16;
  const PreparedQuantizeFp4 call = prepare_quantize_fp4(runtime, rows);
  CHECK(call.program() == "quantize_fp16");
  call.launch(nullptr, {.x = address(1024), .global_scale = address<float>(64)});
  const auto p = last_fake_launch().params_as<RowParams>();
  CHECK((p.wide == address(1024) && p.q == rows.q && p.global_scale == address(64)));
  CHECK((p.wide_row_stride == 96 && p.q_row_bytes == 48));
  check_error(error_of([&] { call.launch(nullptr); }), ErrorCode::invalid_argument, {"'x'", "null"});
  check_error(error_of([&] { call.launch(nullptr, {.x = apart(1)}); }), ErrorCode::invalid_argument,
              {"'global_scale' is required"});
  check_error(error_of([&] { call.launch(nullptr, {.x = apart(2, 16), .global_scale = apart<float>(4)}); }),
              ErrorCode::invalid_argument, {"'q' must not overlap 'x'"});
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(Fp4QuantizeFixture, "the FP4 quantisers' shapes are recorded, and prewarm reads them back") {
  const Scratch scratch;
  const std::string file = scratch / "shapes.jsonl";
  RuntimeOptions options = fake_options();
  options.record_shapes = file;
  Runtime recording(options);
  quantize_fp4(recording, rows);
  convert_fp4_scales(recording, scales);
  const std::string report = runtime.prewarm({.arch = "sm_90", .shapes = file});
  CHECK((contains(report, "quantize_bf16") && contains(report, "convert_scales") &&
         !contains(report, "quantize_fp16")));
}

}  // namespace ingot::test::fp4_quantize
