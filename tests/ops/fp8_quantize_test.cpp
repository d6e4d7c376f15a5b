// The quantisers' host side, through the public API and over the fake driver.
#include "ingot/fp8_quantize.h"

#include <cmath>

#include "kernels/fp8_quantize/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tests/support/scratch.h"

namespace ingot::test::quantize {
namespace {

using kernels::fp8_quantize::PackParams;
using kernels::fp8_quantize::TokenParams;

template <class Args>
struct Refusal {
  const char* argument;
  void (*spoil)(Args&);
};

struct QuantizeFixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  QuantizeFp8Args tokens{.m = 4096, .k = 640, .x = apart(1), .q = apart(2), .scales = apart(3)};
  QuantizeFp8BlocksArgs blocks{
      .groups = 2, .n = 130, .k = 272, .x = apart(1), .q = apart(2), .scales = apart<float>(3)};
  PackUe8m0Args pack{.groups = 2, .rows = 300, .k_blocks = 5, .scales = apart<float>(1), .packed = apart(2)};

  template <class Args>
  void check_refusals(void (*function)(Runtime&, const Args&, const Launch&), const Args& sound,
                      const std::vector<Refusal<Args>>& refusals) {
    for (const auto& [argument, spoil] : refusals) {
      INFO(argument);
      Args args = sound;
      spoil(args);
      const Error error = error_of([&] { function(runtime, args, {}); });
      CHECK(error.code() == ErrorCode::invalid_argument);
      CHECK(error.argument() == std::string_view(argument));
    }
    check_error(error_of([&] { function(runtime, sound, {.max_sms = -1}); }), ErrorCode::invalid_argument,
                {"max_sms"});
    check_error(error_of([&] { function(runtime, sound, {.program = "tokens_fp32"}); }),
                ErrorCode::invalid_argument, {"program", "job"});
    CHECK(driver.launches == 0);
    function(runtime, sound, {});
    CHECK(driver.launches == 1);
  }
};

}  // namespace

TEST_CASE_METHOD(QuantizeFixture, "quantize_fp8 refuses a bad argument by name") {
  using A = QuantizeFp8Args;
  check_refusals<A>(
      quantize_fp8, tokens,
      {
          {"m", [](A& a) { a.m = -1; }},
          {"m", [](A& a) { a.m = INT64_MAX; }},
          {"k", [](A& a) { a.k = 24; }},
          {"x", [](A& a) { a.x = nullptr; }},
          {"x", [](A& a) { a.x = address(8); }},
          {"q", [](A& a) { a.q = address(8); }},
          {"q", [](A& a) { a.x = a.q; }},
          {"scales", [](A& a) { a.scales = nullptr; }},
          {"q", [](A& a) { a.q = apart(1, 4096 * 640 * 2 - 16); }},
          {"scales", [](A& a) { a.scales = apart(2, 4096 * 640 - 4); }},
          {"m_indices", [](A& a) { a.m_indices = address<std::int32_t>(2); }},
          {"input_type", [](A& a) { a.input_type = InputType::e4m3; }},
          {"scale_format", [](A& a) { a.scale_format = ScaleFormat{2}; }},
          {"scale_layout", [](A& a) { a.scale_layout = ScaleLayout{-1}; }},
          {"scale_stride", [](A& a) { a.scale_stride = 4; }},
          {"scale_stride", [](A& a) { a.scale_stride = 4095, a.scale_layout = ScaleLayout::mn_major; }},
          {"x_row_stride", [](A& a) { a.x_row_stride = 644; }},
          {"x_row_stride", [](A& a) { a.x_row_stride = 640, a.swiglu = true; }},
          {"q_row_stride", [](A& a) { a.q_row_stride = 648; }},
          {"q_row_stride", [](A& a) { a.q_row_stride = std::int64_t{1} << 32; }},
          {"amax_floor", [](A& a) { a.amax_floor = 0; }},
          {"amax_floor", [](A& a) { a.amax_floor = NAN; }},
          {"swiglu", [](A& a) { a.swiglu = true, a.input_type = InputType::fp16; }},
      });
}

TEST_CASE_METHOD(QuantizeFixture, "quantize_fp8_blocks refuses a bad argument by name") {
  using A = QuantizeFp8BlocksArgs;
  check_refusals<A>(quantize_fp8_blocks, blocks,
                    {
                        {"groups", [](A& a) { a.groups = 0; }},
                        {"n", [](A& a) { a.n = -1; }},
                        {"k", [](A& a) { a.k = 8; }},
                        {"x", [](A& a) { a.x = address(8); }},
                        {"q", [](A& a) { a.x = a.q; }},
                        {"scales", [](A& a) { a.scales = nullptr; }},
                        {"input_type", [](A& a) { a.input_type = InputType{4}; }},
                        {"x_scales", [](A& a) { a.input_type = InputType::e4m3; }},
                        {"x_scales", [](A& a) { a.x_scales = a.scales; }},
                        {"amax_floor", [](A& a) { a.amax_floor = INFINITY; }},
                    });
}

TEST_CASE_METHOD(QuantizeFixture, "pack_ue8m0 refuses a bad argument by name") {
  using A = PackUe8m0Args;
  check_refusals<A>(pack_ue8m0, pack,
                    {
                        {"groups", [](A& a) { a.groups = -1; }},
                        {"rows", [](A& a) { a.rows = INT64_MAX; }},
                        {"k_blocks", [](A& a) { a.k_blocks = 0; }},
                        {"scales", [](A& a) { a.scales = nullptr; }},
                        {"packed", [](A& a) { a.packed = apart(1, 2 * 300 * 5 * 4 - 4); }},
                        {"status", [](A& a) { a.status = address<std::uint32_t>(2); }},
                        {"rows_per_scale", [](A& a) { a.rows_per_scale = 0; }},
                        {"packed_layout", [](A& a) { a.packed_layout = ScaleLayout{2}; }},
                        {"packed_stride", [](A& a) { a.packed_stride = 1; }},
                        {"packed_group_stride", [](A& a) { a.packed_group_stride = 599; }},
                        {"scale_row_stride", [](A& a) { a.scale_row_stride = -5; }},
                    });
}

TEST_CASE_METHOD(QuantizeFixture, "a quantiser with no rows launches nothing") {
  quantize_fp8(runtime, {.k = 128});
  prepare_quantize_fp8(runtime, {.k = 128}).launch(nullptr);
  quantize_fp8_blocks(runtime, {.k = 128});
  pack_ue8m0(runtime, {.k_blocks = 1});
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(QuantizeFixture, "a quantiser's grid follows its work and max_sms, on Blackwell too") {
  driver.gpus.push_back({.major = 10, .name = "NVIDIA B200", .sm_count = 148});
  const FakeLaunch& last = last_fake_launch();
  tokens.m *= 4;
  quantize_fp8(runtime, tokens, {.device = 1});
  CHECK((last.compiled_for == 100 && last.blocks == 148 * 8 && !last.pdl));
  quantize_fp8(runtime, tokens, {.device = 0, .pdl = true, .max_sms = 3});
  CHECK((last.compiled_for == 90 && last.blocks == 24 && last.pdl));
  tokens.m = 7;
  quantize_fp8(runtime, tokens);
  CHECK(last.blocks == 2);
  quantize_fp8_blocks(runtime, blocks);
  CHECK(last.blocks == 12);
  pack_ue8m0(runtime, pack);
  CHECK(last.blocks == 5);
}

TEST_CASE_METHOD(QuantizeFixture, "a quantiser's strides of 0 are the dense ones") {
  driver.params_bytes = sizeof(TokenParams);
  tokens.swiglu = true;
  tokens.scale_format = ScaleFormat::ue8m0;
  quantize_fp8(runtime, tokens);
  const auto t = last_fake_launch().params_as<TokenParams>();
  CHECK(std::array{t.x_row_stride, t.q_row_stride, t.scale_row_stride, t.scale_word_stride} ==
        std::array{1280U, 640U, 2U, 1U});

  driver.params_bytes = sizeof(PackParams);
  pack.rows_per_scale = 128;
  pack.packed_layout = ScaleLayout::mn_major;
  pack_ue8m0(runtime, pack);
  const auto p = last_fake_launch().params_as<PackParams>();
  CHECK(std::array{p.scale_group_stride, p.packed_group_stride} == std::array{15ULL, 600ULL});
  CHECK(std::array{p.scale_row_stride, p.scale_block_stride, p.packed_row_stride, p.packed_word_stride} ==
        std::array{5U, 1U, 1U, 300U});
}

TEST_CASE_METHOD(QuantizeFixture, "a prepared quantiser takes pointers for one launch only") {
  driver.params_bytes = sizeof(TokenParams);
  tokens.x = nullptr;
  tokens.input_type = InputType::fp16;
  const PreparedQuantizeFp8 call = prepare_quantize_fp8(runtime, tokens);
  CHECK(call.program() == "tokens_fp16");
  call.launch(nullptr, {.x = apart(4), .m_indices = address<std::int32_t>(64)});
  const auto p = last_fake_launch().params_as<TokenParams>();
  CHECK((p.x == apart(4) && p.q == tokens.q && p.labels == address(64)));
  check_error(error_of([&] { call.launch(nullptr); }), ErrorCode::invalid_argument, {"'x'", "null"});
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(QuantizeFixture, "the quantisers' shapes are recorded, and prewarm reads them back") {
  const Scratch scratch;
  const std::string file = scratch / "shapes.jsonl";
  RuntimeOptions options = fake_options();
  options.record_shapes = file;
  Runtime recording(options);
  quantize_fp8(recording, tokens);
  pack_ue8m0(recording, pack);
  const std::string report = runtime.prewarm({.arch = "sm_90", .shapes = file});
  CHECK((contains(report, "tokens_bf16") && contains(report, "pack_scales") &&
         !contains(report, "tokens_fp16")));
}

}  // namespace ingot::test::quantize
