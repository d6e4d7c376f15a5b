// The all-reduce's host side: what it launches, and what it refuses.
#include <fmt/core.h>

#include "runtime/engine/engine.h"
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
  CHECK(prepare_allreduce_fusion(group[0], norm_of(36)).program() == "oneshot_bf16");
  CHECK(prepare_allreduce_fusion(group[0], norm_of(37)).program() == "twoshot_bf16");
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
  check_refused("quant_out", "must be null unless pattern is other than sum or norm",
                [](auto& args) { args = norm_of(1), args.pointers.quant_out = array(9); });
  check_refused("input", "16 bytes", [](auto& args) { args.pointers.input = array<char>(1) + 8; });
  check_refused("norm_out", "unless it is the very same",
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

TEST_CASE_METHOD(Fixture, "an all-reduce's eps is 1e-6 unless it is given") {
  allreduce_fusion(Group(runtime, 1)[0], norm_of(1));
  CHECK(last_params().eps == 1e-6F);
}

TEST_CASE_METHOD(Fixture, "packed scales may end before the last column's padding, and nowhere else") {
  const Group group(runtime, 1);
  AllreduceFusionArgs args = fp4_of(5);
  args.pattern = AllreducePattern::group_fp8;
  args.pointers.scale_factor = nullptr;
  for (const unsigned words : {14U * 8, 14U * 8 - 3}) {
    args.scale_bytes = std::int64_t{words} * 4;
    allreduce_fusion(group[0], args);
    CHECK(last_params().scale_words == words);
  }
  args.scale_bytes -= 4;
  CHECK(error_of([&] { allreduce_fusion(group[0], args); }).argument() == "scale_bytes");
}

TEST_CASE_METHOD(Fixture,
                 "R7: NCCL takes large messages, until it is detached or a rank is batch-invariant") {
  FakeNccl nccl(8);
  const Group group(runtime, 8, nccl.give());
  CHECK(prepare_allreduce_fusion(group[0], norm_of(36)).program() == "oneshot_bf16");
  const PreparedAllreduceFusion large = prepare_allreduce_fusion(group[0], norm_of(37));
  large.launch(nullptr);
  CHECK((large.program() == "nccl_bf16" && nccl.sums.size() == 1));
  // Its epilogue compares the ranks' calls.
  CHECK(last_params().link.world == 8);

  group[0].detach_nccl();
  nccl.comms[0].state = [] { return 6; };
  CHECK_NOTHROW(group[0].check());
  check_error(error_of([&] { large.launch(nullptr); }), ErrorCode::invalid_argument, {"detached"});
  CHECK(prepare_allreduce_fusion(group[0], norm_of(37)).program() == "twoshot_bf16");

  RuntimeOptions options = fake_options();
  options.batch_invariant = true;
  Runtime invariant = runtime_with_nccl(INGOT_FAKE_NCCL, options);
  const Group mixed(runtime, 8, [&](CommunicatorOptions& of_rank, Runtime*& own) {
    nccl.give()(of_rank, own);
    if (of_rank.rank == 3) own = &invariant;
  });
  CHECK(prepare_allreduce_fusion(mixed[0], norm_of(37)).program() == "twoshot_bf16");
}

TEST_CASE_METHOD(Fixture, "with fp32_acc, NCCL sums a copy in FP32") {
  FakeNccl nccl(1);
  const Group group(runtime, 1, nccl.give());
  std::vector<protocol::Params> launched;
  driver.on_launch = [&](const FakeLaunch& launch) {
    launched.push_back(launch.params_as<protocol::Params>());
  };
  allreduce_fusion(group[0], {.tokens = 3,
                              .hidden = 8,
                              .pointers = {.input = array(1), .allreduce_out = array(2)},
                              .fp32_acc = true,
                              .algorithm = AllreduceAlgorithm::nccl});
  REQUIRE(launched.size() == 2);
  void* const copy = launched[0].widened_out;
  CHECK(launched[0].input == array(1));
  CHECK(nccl.sums == decltype(nccl.sums){{copy, copy, 24, 7}});
  CHECK((launched[1].input == copy && launched[1].widened_out == nullptr && launched[1].fp32_acc));
}

TEST_CASE_METHOD(
    Fixture, "in a green context, ranks agree on a grid that fits it, or a call that does not is refused") {
  const Driver& cuda = engine_of(runtime).driver();
  const Group outside(runtime, 2);
  const Group alone(runtime, 1);
  const Group inside(runtime, 2, [&](CommunicatorOptions& options, Runtime*&) {
    if (options.rank == 0) cuda.cuCtxPushCurrent(fake_context(16));
  });
  const Launch launch{.program = "@896x1"};
  allreduce_fusion(inside[1], norm_of(200), launch);
  CHECK(last_fake_launch().blocks_y == 16);

  const PreparedAllreduceFusion prepared = prepare_allreduce_fusion(outside[0], norm_of(200), launch);
  const ContextScope green(cuda, fake_context(16));
  for (const auto& [group, tokens] : {std::pair{&inside, 200}, {&alone, 200}, {&outside, 15}}) {
    allreduce_fusion((*group)[0], norm_of(tokens), launch);
    CHECK((last_fake_launch().blocks_y == 16 && last_fake_launch().context == cuda.current_context()));
  }
  check_error(error_of([&] { allreduce_fusion(outside[0], norm_of(16), launch); }),
              ErrorCode::invalid_argument, {"green context of 16 SMs"});
  CHECK(error_of([&] { prepared.launch(nullptr); }).argument() == "stream");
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
