// How ranks agree, or all fail.
#include <fmt/core.h>

#include "runtime/comm/region.h"
#include "tests/comm/ranks_on_host.h"
#include "tests/support/fake_nccl.h"

namespace ingot::test::on_host {
namespace {

using kernels::allreduce_fusion::Control;

TEST_CASE_METHOD(Fixture,
                 "A3: set-up loads every program, and leaves each rank with all ranks' empty mailboxes") {
  {
    const Group group(runtime, 4, [](CommunicatorOptions& options, Runtime*&) {
      options.max_sms = 20 + options.rank;
      options.timeout_seconds = options.rank + 1;
    });
    const std::uint64_t loads = runtime.counters().loads;
    CHECK(loads == std::size_t{2} * 9);
    std::vector<kernels::allreduce_fusion::Link> links;
    for (std::size_t rank = 0; rank < 4; ++rank) {
      allreduce_fusion(group[rank], norm_of(200), {.program = "@896x1"});
      CHECK(last_fake_launch().device == static_cast<int>(rank % 2));
      CHECK(last_fake_launch().blocks_y == 20);
      const auto& link = links.emplace_back(last_params().link);
      CHECK((link.rank == rank && link.world == 4 && link.timeout_ns == 4'000'000'000));
      CHECK(std::ranges::equal(link.ranks, links.front().ranks));
      const Control* control = link.ranks[rank];
      CHECK((control->tickets == kernels::allreduce_fusion::kFirstTicket && control->alarm == 0));
      const auto* words = reinterpret_cast<const kernels::u32*>(control + 1);
      CHECK((words[0] == 0xFFFFFFFF && words[std::size_t{link.mailbox_vectors} * 8 - 1] == 0xFFFFFFFF));
    }
    CHECK(runtime.counters().loads == loads);
  }
  CHECK(driver.allocations_of_calls() == 0);
}

TEST_CASE("A8: a mailbox holds every message up to the largest, by either algorithm") {
  for (int world = 2; world <= 16; ++world) {
    for (std::int64_t vectors = 1; vectors < 1200; vectors += 7) {
      const std::int64_t last = vectors - 1;
      const std::int64_t first_sum = (last / 32 / world + 1) * world * 32;
      const std::int64_t last_of_oneshot = (last / 32 * world + world - 1) * 32 + last % 32;
      REQUIRE(comm::mailbox_vectors(vectors, world) > std::max(last_of_oneshot, first_sum + last));
    }
  }
}

TEST_CASE_METHOD(Fixture, "A7: what fails on one rank fails on all, by name, and leaks nothing") {
  const auto check_all = [&](const Group::Adjust& on_rank_1, std::string_view cause,
                             std::string_view argument) {
    const Group group(runtime, 3, [&](CommunicatorOptions& options, Runtime*& own) {
      if (options.rank == 1) on_rank_1(options, own);
    });
    for (const std::size_t rank : {0U, 2U})
      check_error(group.error(rank), ErrorCode::peer_failed, {"rank 1 ", cause});
    CHECK(contains(group.error(1).what(), cause));
    CHECK(group.error(1).argument() == argument);
    CHECK(driver.allocations_of_calls() == 0);
  };
  check_all([](auto& options, auto&) { options.max_tokens = 199; }, "largest message of 2852864 bytes", "");
  check_all([](auto& options, auto&) { options.max_tokens = INT64_MAX; }, "which is 1 GiB", "max_tokens");
  check_all([](auto& options, auto&) { options.max_tokens = 70'000; }, "allocating a workspace", "");
  check_all([](auto& options, auto&) { options.hidden = 0; }, "must be from 1", "hidden");
  check_all([](auto& options, auto&) { options.type = InputType::e4m3; }, "bf16, fp16 or fp32", "type");
  check_all([](auto& options, auto&) { options.timeout_seconds = NAN; }, "must be above 0",
            "timeout_seconds");
  check_all([](auto& options, auto&) { options.device = 2; }, "visible GPUs", "device");
  check_all([](auto& options, auto&) { options.rank = 3; }, "from 0 to 2", "rank");
  check_all([](auto& options, auto&) { options.rank = 0; }, "calls itself rank 0", "");
  check_all([](auto& options, auto&) { options.no_peer_memory = true; }, "no way to communicate", "");
  ncclComm of_another{0, 3};
  check_all([&](auto& options, auto&) { options.nccl_comm = &of_another; }, "is rank 0 of 3", "nccl_comm");

  CHECK(error_of([&] { Communicator(runtime, {.world = 17}); }).argument() == "world");
  CHECK(error_of([&] { Communicator(runtime, {.world = 2}); }).argument() == "all_gather");
}

TEST_CASE_METHOD(Fixture,
                 "R5: ranks must have the same routes for their device, whatever else their tables hold") {
  const Scratch scratch;
  const auto with_rule = [&](std::string_view device) {
    RuntimeOptions options = fake_options();
    options.route_files = {
        scratch.write("table.json", fmt::format(R"({{"schema": 1, "op": "allreduce_fusion", "rules": [],
        "launch_rules": [{{"id": "mine", "env": {{"device": ["{}"]}}, "use": ["128x7"]}}]}})",
                                                device))};
    Runtime other(options);
    return Group(runtime, 2, [&](CommunicatorOptions& of_rank, Runtime*& own) {
      own = of_rank.rank == 1 ? &other : own;
    });
  };
  CHECK(with_rule("sm_100")[1].rank() == 1);
  check_error(with_rule("sm_90").error(0), ErrorCode::peer_failed, {"rank 1 has other routes"});
}

TEST_CASE_METHOD(Fixture, "A7: with no peer access all ranks take NCCL, and remember why") {
  driver.peer_access_result = CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  check_error(Group(runtime, 2).error(1), ErrorCode::peer_failed,
              {"rank 0 cannot map the memory of rank 1", "rank 0 has no 'nccl_comm'"});

  std::vector<std::tuple<const void*, void*, std::size_t, int>> sums;
  int result = 0;
  const auto sum = [&](const void* input, void* output, std::size_t count, int type, CUstream) {
    sums.emplace_back(input, output, count, type);
    return result;
  };
  std::array<ncclComm, 2> comms{{{0, 2, sum}, {1, 2, sum}}};
  const Group group(runtime, 2, [&](CommunicatorOptions& options, Runtime*&) {
    options.nccl_comm = &comms.at(static_cast<std::size_t>(options.rank));
  });
  CHECK(contains(group[1].why_no_peer_memory(), "enabling peer access"));
  CHECK(driver.allocations_of_calls() == 2 * 2);

  allreduce_fusion(group[1], norm_of(3));
  CHECK(contains(last_fake_launch().kernel, "nccl_bf16"));
  CHECK(sums == decltype(sums){{array(1), const_cast<void*>(last_params().input), 3 * 7168, 9}});
  allreduce_fusion(group[1], {.tokens = 1,
                              .hidden = 4,
                              .pointers = {.input = array(1), .allreduce_out = array(2)},
                              .type = InputType::fp32});
  CHECK(sums.back() == std::tuple{array(1), array(2), 4, 7});
  CHECK(driver.launches == 1);

  AllreduceFusionArgs pinned = norm_of(3);
  pinned.algorithm = AllreduceAlgorithm::oneshot;
  check_error(error_of([&] { allreduce_fusion(group[0], pinned); }), ErrorCode::invalid_argument,
              {"needs peer memory, but rank 0 cannot map"});

  // A non-blocking communicator is awaited, and its failure stops the epilogue.
  result = 7;
  comms[0].state = [polls = 0]() mutable { return ++polls < 3 ? 7 : 6; };
  check_error(error_of([&] { allreduce_fusion(group[0], norm_of(3)); }), ErrorCode::driver_failed,
              {"ncclAllReduce failed: as the test"});
  check_error(error_of([&] { group[0].check(); }), ErrorCode::peer_failed, {"the NCCL communicator"});
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(Fixture, "A7: a rank on another host is never mapped") {
  const comm::SharedDevice device(engine_of(runtime).shared_from_this(), &engine_of(runtime).device(0));
  check_error(error_of([&] { comm::Region::reach(device, {.host = {'a'}}, {.id = 1, .host = {'b'}}); }),
              ErrorCode::peer_failed, {"another host"});
}

}  // namespace
}  // namespace ingot::test::on_host
