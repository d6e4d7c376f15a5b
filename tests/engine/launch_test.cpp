// What every launch shares: its order, its context, its workspace, and the counts of bad data.
#include <thread>

#include "ingot/ingot.h"
#include "kernels/grouped_fp8_gemm/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::launching {
namespace {

struct LaunchFixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  GroupedFp8GemmArgs gemm{.m = 65536,
                          .n = 512,
                          .k = 256,
                          .groups = 8,
                          .a = apart(1),
                          .a_scales = apart(2),
                          .b = apart(3),
                          .b_scales = apart(4),
                          .m_indices = apart<std::int32_t>(5),
                          .d = apart(6)};
  MoeLayerArgs layer{.tokens = 4,
                     .hidden = 256,
                     .intermediate = 128,
                     .experts = 8,
                     .top_k = 2,
                     .x = apart(1),
                     .topk_ids = apart(2),
                     .topk_weights = apart<float>(3),
                     .gate_up = apart(4),
                     .gate_up_scales = apart(5),
                     .down = apart(6),
                     .down_scales = apart(7),
                     .out = apart(8),
                     .workspace = apart(9),
                     .workspace_bytes = 1 << 20};
  MmFp4Args fp4{.m = 1024,
                .n = 512,
                .k = 1024,
                .a = {apart(1), apart(2), Fp4ScaleLayout::tiles_128x4, 1 << 16},
                .b = {apart(3), apart(4), Fp4ScaleLayout::tiles_128x4, 1 << 15},
                .d = apart(5),
                .workspace = apart(6),
                .workspace_bytes = 1 << 30};

  // For each kernel: 's' if it starts early and 'r' if it releases the next early, or '-'.
  template <class Call>
  std::string order_of(Call call) {
    std::string order;
    driver.on_launch = [&](const FakeLaunch& launch) {
      order += {launch.pdl ? 's' : '-', launch.state.release_early ? 'r' : '-', ' '};
    };
    call();
    driver.on_launch = {};
    return order;
  }
};

class Current {
 public:
  explicit Current(CUcontext context) { cuCtxPushCurrent(context); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    cuCtxPopCurrent(&popped);
  }
};

}  // namespace

TEST_CASE_METHOD(LaunchFixture, "a call releases the next kernel early only if it is asked to") {
  const auto of_gemm = [&](Launch launch) {
    std::string order = order_of([&] { grouped_fp8_gemm(runtime, gemm, launch); });
    CHECK(order == order_of([&] { prepare_grouped_fp8_gemm(runtime, gemm, launch).launch(nullptr); }));
    return order;
  };
  CHECK(of_gemm({}) == "-- ");
  CHECK(of_gemm({.pdl = true}) == "sr ");
  CHECK(of_gemm({.pdl = true, .release_early = false}) == "s- ");
  CHECK(of_gemm({.release_early = true}) == "-r ");
  CHECK(order_of([&] { moe_layer(runtime, layer); }) == "-r s- ");
  CHECK(order_of([&] { moe_layer(runtime, layer, {.pdl = true}); }) == "sr sr ");
  CHECK(order_of([&] { moe_layer(runtime, layer, {.program = "grouped_fp8"}); }) == "-r sr sr s- ");
  CHECK(order_of([&] { moe_layer(runtime, layer, {.pdl = true, .program = "grouped_fp8"}); }) ==
        "sr sr sr sr ");
  CHECK(order_of([&] { mm_fp4(runtime, fp4); }) == "-r s- ");
  CHECK(order_of([&] { mm_fp4(runtime, fp4, {.pdl = true}); }) == "sr sr ");
}

TEST_CASE_METHOD(LaunchFixture, "check() names each cause once, and the counter keeps the sum") {
  runtime.check();
  CHECK(driver.retained_contexts == 0);
  const auto meet = [&](kernels::Cause cause, unsigned times) {
    last_fake_launch().state.invalid[static_cast<std::size_t>(cause)] += times;
  };
  grouped_fp8_gemm(runtime, gemm);
  runtime.check();
  CHECK(driver.synchronisations == 1);
  meet(kernels::Cause::kLabel, 3);
  moe_layer(runtime, layer);
  meet(kernels::Cause::kExpertId, 1);
  CHECK((runtime.counters().invalid_data == 4 && driver.synchronisations == 1));
  check_error(error_of([&] { runtime.check(); }), ErrorCode::invalid_data,
              {"device 0, grouped_fp8_gemm met a label", "(count: 3)", "moe_decode met an expert id"});
  runtime.check();
  CHECK(runtime.counters().invalid_data == 4);
}

TEST_CASE_METHOD(LaunchFixture, "a call under a green context stays in it, and takes only its SMs") {
  const PreparedGroupedFp8Gemm prepared = prepare_grouped_fp8_gemm(runtime, gemm);
  CUcontext green = fake_context(16);
  const Current current(green);
  grouped_fp8_gemm(runtime, gemm);
  CHECK((last_fake_launch().context == green && last_fake_launch().blocks == 16));
  grouped_fp8_gemm(runtime, gemm, {.max_sms = 8});
  CHECK(last_fake_launch().blocks == 8);
  prepared.launch(nullptr);
  CHECK(last_fake_launch().context == green);
}

TEST_CASE_METHOD(LaunchFixture, "the default stream of a context that is not the primary one is refused") {
  const Current current(fake_context(0));
  for (CUstream stream : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD})
    CHECK(error_of([&] { grouped_fp8_gemm(runtime, gemm, {.stream = stream}); }).argument() == "stream");
  CHECK(driver.launches == 0);
  grouped_fp8_gemm(runtime, gemm, {.stream = address<CUstream_st>(8)});
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(LaunchFixture, "a tensor map under 128 KiB has bit 85 clear") {
  driver.sets_bit_85 = true;
  driver.params_bytes = sizeof(kernels::grouped_fp8_gemm::Params);
  const auto bit_for = [&](std::int64_t rows) {
    gemm.m = rows;
    gemm.a_row_stride = 1024;
    grouped_fp8_gemm(runtime, gemm);
    return last_fake_launch().params_as<kernels::grouped_fp8_gemm::Params>().a.opaque[1] >> 21 & 1;
  };
  CHECK(bit_for(128) == 0);
  CHECK(bit_for(129) == 1);
}

TEST_CASE_METHOD(LaunchFixture,
                 "G6: a prepared workspace is refused to a launch that could overlap another") {
  const auto check_call = [&](const auto& prepared) {
    const auto stream = [](std::uintptr_t index) { return address<CUstream_st>(index * 8); };
    const auto refused = [&](CUstream on) {
      const int before = driver.launches;
      return error_of([&] { prepared.launch(on); }).argument() == "workspace" && driver.launches == before;
    };
    prepared.launch(stream(1));
    std::thread([&] { prepared.launch(stream(1)); }).join();
    CHECK(refused(stream(2)));
    prepared.launch(stream(2), {.workspace = apart(10)});

    driver.capturing = true;
    prepared.launch(stream(2));
    prepared.launch(stream(1));
    CHECK(refused(stream(3)));
    driver.capturing = false;
    CHECK(refused(stream(2)));

    // As another thread would find it, between two of the call's kernels.
    bool nested = false;
    driver.on_launch = [&](const FakeLaunch&) {
      if (!std::exchange(nested, true)) CHECK(refused(stream(1)));
    };
    prepared.launch(stream(1));
    driver.on_launch = {};
    prepared.launch(stream(1));
  };
  check_call(prepare_moe_layer(runtime, layer));
  check_call(prepare_mm_fp4(runtime, fp4));
}

}  // namespace ingot::test::launching
