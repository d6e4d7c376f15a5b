// The all-reduce's host side: what it launches, and what it refuses.
#include <fmt/core.h>

#include "tests/comm/ranks_on_host.h"

namespace ingot::test::on_host {
namespace {

namespace protocol = kernels::allreduce_fusion;

AllreduceFusionArgs fp4_of(std::int64_t tokens) {
  AllreduceFusionArgs args = norm_of(tokens);
  args.pattern = AllreducePattern::nvfp4;
  args.pointers.scale_factor = array<float>(6);
  args.pointers.quant_out = array(7);
  args.pointers.scale_out = array(8);
  args.scale_layout = Fp4ScaleLayout::tiles_128x4;
  args.scale_bytes = allreduce_scale_bytes(args);
  return args;
}

std::string last_shape() {
  return fmt::format("{}x{}", last_fake_launch().threads, last_fake_launch().cluster);
}

TEST_CASE_METHOD(Fixture, "G2: after set-up no call loads code or waits for the device") {
  const Group group(runtime, 2);
  const int waits_of_set_up = driver.synchronisations;
  REQUIRE(waits_of_set_up > 0);
  driver.on_load = [] { return CUDA_ERROR_UNKNOWN; };
  const int launches = driver.launches;
  for (const AllreduceAlgorithm algorithm : {AllreduceAlgorithm::oneshot, AllreduceAlgorithm::twoshot}) {
    for (AllreduceFusionArgs args : {norm_of(1), norm_of(200), fp4_of(16)}) {
      args.algorithm = algorithm;
      allreduce_fusion(group[0], args);
    }
  }
  CHECK(driver.launches == launches + 6);
  CHECK(driver.synchronisations == waits_of_set_up);
}

TEST_CASE_METHOD(
    Fixture, "all programs and shapes ask for one share of shared memory, which holds the smallest blocks") {
  const Group group(runtime, 2);
  AllreduceFusionArgs args = norm_of(3);
  args.hidden = 512;
  for (const char* pin : {"oneshot_bf16@64x1", "oneshot_bf16@1024x1", "twoshot_bf16@256x2"}) {
    allreduce_fusion(group[0], args, {.program = pin});
    // 16 blocks of 3200 bytes, of 227 KiB.
    CHECK(driver.last_carve_out == 23);
  }
}

TEST_CASE_METHOD(Fixture, "R2: on Blackwell, two-shot FP4 launches 128x7 for 16 tokens, and not for 17") {
  driver.gpus.assign(2, {10, 0, "NVIDIA B200", 148});
  const Group group(runtime, 8);
  for (const auto& [tokens, algorithm, shape] : {std::tuple{16, AllreduceAlgorithm::twoshot, "128x7"},
                                                 {1, AllreduceAlgorithm::twoshot, "128x7"},
                                                 {17, AllreduceAlgorithm::twoshot, "224x4"},
                                                 {17, AllreduceAlgorithm::automatic, "128x7"},
                                                 {193, AllreduceAlgorithm::automatic, "896x1"}}) {
    AllreduceFusionArgs args = fp4_of(tokens);
    args.algorithm = algorithm;
    allreduce_fusion(group[0], args);
    CHECK(last_shape() == shape);
    CHECK(last_fake_launch().blocks == last_fake_launch().cluster);
  }
}

TEST_CASE_METHOD(Fixture,
                 "R7: the table picks the algorithm, and a pin of it or of a shape is obeyed or refused") {
  const Group group(runtime, 8);
  CHECK(prepare_allreduce_fusion(group[0], norm_of(192)).program() == "oneshot_bf16");
  CHECK(prepare_allreduce_fusion(group[0], norm_of(193)).program() == "twoshot_bf16");
  allreduce_fusion(group[0], norm_of(3), {.pdl = true, .program = "twoshot_bf16@320x3"});
  CHECK((contains(last_fake_launch().kernel, "twoshot_bf16") && last_shape() == "320x3" &&
         last_fake_launch().pdl));
  // One more cluster, for the notices.
  CHECK(last_fake_launch().blocks_y == 4);
  CHECK(last_params().link.first_sum == 88 * 32);
  allreduce_fusion(group[0], norm_of(200), {.max_sms = 10, .program = "@448x2"});
  CHECK(last_fake_launch().blocks_y == 10);
  // The threads of 20 such clusters would fit, but not their blocks.
  AllreduceFusionArgs narrow = norm_of(200);
  narrow.hidden = 2048;
  allreduce_fusion(group[0], narrow, {.max_sms = 10, .program = "@64x8"});
  CHECK(last_fake_launch().blocks_y == 10);
  CHECK(runtime.counters().fallbacks == 0);

  const auto refusal = [&](std::string_view pin) {
    return error_of([&] { allreduce_fusion(group[0], norm_of(3), {.program = pin}); });
  };
  check_error(refusal("@128x6"), ErrorCode::invalid_argument, {"128x6", "vectors <= 768"});
  check_error(refusal("@100x9"), ErrorCode::invalid_argument,
              {"unknown launch shape '100x9'", "1 to 8 blocks"});
  check_error(refusal("nccl_bf16"), ErrorCode::invalid_argument, {"transport"});
  check_error(refusal("oneshot_fp16"), ErrorCode::invalid_argument, {"type"});
}

TEST_CASE_METHOD(Fixture, "A8, A9: a bad call is refused by name on every rank, and launches nothing") {
  const Group group(runtime, 2);
  const auto check_refused = [&](std::string_view argument, std::string_view part,
                                 const std::function<void(AllreduceFusionArgs&)>& spoil) {
    AllreduceFusionArgs args = fp4_of(5);
    spoil(args);
    for (const std::size_t rank : {0U, 1U}) {
      const Error error = error_of([&] { allreduce_fusion(group[rank], args); });
      check_error(error, ErrorCode::invalid_argument, {part});
      CHECK(error.argument() == argument);
    }
  };
  check_refused("tokens", "set up for 2867200", [](auto& args) { args = fp4_of(201); });
  check_refused("tokens", "set up for 2867200",
                [](auto& args) { args = fp4_of(101), args.type = InputType::fp32; });
  check_refused("tokens", "at most", [](auto& args) { args.tokens = INT64_MAX; });
  check_refused("tokens", "at least", [](auto& args) { args.tokens = -1; });
  check_refused("hidden", "multiple of 16", [](auto& args) { args.hidden = 7160; });
  check_refused("hidden", "multiple of 8", [](auto& args) { args = norm_of(1, 12); });
  check_refused("hidden", "32768 for this type",
                [](auto& args) { args.hidden = 32784, args.type = InputType::fp32; });
  check_refused("pattern", "not 6", [](auto& args) { args.pattern = static_cast<AllreducePattern>(6); });
  check_refused("type", "bf16", [](auto& args) { args.type = InputType::e4m3; });
  check_refused("algorithm", "no 'nccl_comm'", [](auto& args) { args.algorithm = AllreduceAlgorithm::nccl; });
  check_refused("scale_layout", "", [](auto& args) { args.scale_layout = Fp4ScaleLayout::unstated; });
  check_refused("scale_bytes", "linear", [](auto& args) { args.scale_bytes = 5 * 448; });
  check_refused("scale_bytes", "must be 20", [](auto& args) { args.pattern = AllreducePattern::token_fp8; });
  check_refused("group_size", "not 48",
                [](auto& args) { args.pattern = AllreducePattern::group_fp8, args.group_size = 48; });
  check_refused("eps", "not negative", [](auto& args) { args.eps = -1; });
  check_refused("weight_bias", "finite", [](auto& args) { args.weight_bias = NAN; });
  check_refused("gamma", "null", [](auto& args) { args.pointers.gamma = nullptr; });
  check_refused("scale_factor", "null", [](auto& args) { args.pointers.scale_factor = nullptr; });
  check_refused("norm_out", "null", [](auto& args) { args = norm_of(1), args.pointers.norm_out = nullptr; });
  check_refused("quant_out", "does not use it",
                [](auto& args) { args = norm_of(1), args.pointers.quant_out = array(9); });
  check_refused("input", "16 bytes", [](auto& args) { args.pointers.input = array<char>(1) + 8; });
  check_refused("norm_out", "unless it is the same",
                [](auto& args) { args.pointers.norm_out = array<char>(1) + 16; });
  check_refused("norm_out", "overlap 'residual_out'", [](auto& args) { args.pointers.norm_out = array(4); });
  check_refused("quant_out", "overlap 'input'", [](auto& args) { args.pointers.quant_out = array(1); });
  CHECK(error_of([&] { allreduce_fusion(group[0], norm_of(1), {.device = 1}); }).argument() == "device");

  CHECK(driver.launches == 0);
  allreduce_fusion(group[0], norm_of(200 * 7168 / 8, 8));
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(Fixture, "A2: a call with no tokens needs no arrays, and is launched only to tell peers") {
  const AllreduceFusionArgs empty{.pattern = AllreducePattern::norm, .tokens = 0, .hidden = 8};
  allreduce_fusion(Group(runtime, 1)[0], empty);
  CHECK(driver.launches == 0);
  const Group pair(runtime, 2);
  allreduce_fusion(pair[0], empty);
  prepare_allreduce_fusion(pair[0], empty).launch(nullptr);
  CHECK(driver.launches == 2);
}

TEST_CASE_METHOD(Fixture, "A2: an alarm names the rank and its call, and stops every later launch") {
  const Group group(runtime, 4);
  AllreduceFusionArgs args = fp4_of(77);
  args.fp32_acc = true;
  args.algorithm = AllreduceAlgorithm::twoshot;
  const PreparedAllreduceFusion prepared = prepare_allreduce_fusion(group[1], args);
  prepared.launch(nullptr);
  const protocol::Link link = last_params().link;
  const auto raise = [&](protocol::Fault fault) {
    *link.verdict = static_cast<kernels::u64>(fault) << protocol::kFaultShift |
                    kernels::u64{2} << protocol::kWitnessShift | kernels::u64{3} << protocol::kCulpritShift |
                    link.signature;
    return error_of([&] { group[1].check(); });
  };
  check_error(raise(protocol::Fault::kMismatched), ErrorCode::peer_failed,
              {"rank 3 made another call than rank 2 did: tokens=77 hidden=7168 type=bf16 pattern=3 "
               "fp32_acc=1 algorithm=twoshot"});
  check_error(raise(protocol::Fault::kStalled), ErrorCode::peer_failed, {"rank 3 joined a call but"});
  check_error(raise(protocol::Fault::kAbsent), ErrorCode::peer_failed,
              {"rank 3 did not join a call: rank 2 gave up after 60 s"});
  CHECK(error_of([&] { prepared.launch(nullptr); }).code() == ErrorCode::peer_failed);
  CHECK(error_of([&] { allreduce_fusion(group[1], norm_of(1)); }).code() == ErrorCode::peer_failed);
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(Fixture, "a prepared all-reduce takes new pointers, and keeps the workspace alive") {
  std::optional<PreparedAllreduceFusion> prepared;
  {
    AllreduceFusionArgs args = norm_of(4);
    args.pointers.input = nullptr;
    prepared = prepare_allreduce_fusion(Group(runtime, 2)[0], args);
  }
  CHECK(error_of([&] { prepared->launch(nullptr); }).argument() == "input");
  prepared->launch(nullptr, {.input = array(9), .norm_out = array(9)});
  CHECK((last_params().input == array(9) && last_params().norm_out == array(9) &&
         last_params().gamma == array(3)));
  CHECK(last_params().link.ranks[1]->tickets == protocol::kFirstTicket);
  prepared.reset();
  CHECK(driver.allocations_of_calls() == 0);
}

}  // namespace
}  // namespace ingot::test::on_host
