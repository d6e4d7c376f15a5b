// How ranks agree, or all fail.
#include <fmt/core.h>

#include <thread>

#include "runtime/base/stopwatch.h"
#include "runtime/comm/region.h"
#include "tests/comm/ranks_on_host.h"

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

  FakeNccl nccl(2);
  auto& [comms, sums, result] = nccl;
  const Group group(runtime, 2, nccl.give());
  CHECK(contains(group[1].why_no_peer_memory(), "enabling peer access"));
  CHECK(driver.allocations_of_calls() == 2 * 2);

  allreduce_fusion(group[1], norm_of(3));
  CHECK(contains(last_fake_launch().kernel, "nccl_bf16"));
  CHECK((last_params().link.world == 1 && last_params().link.rank == 0));
  CHECK(sums == decltype(nccl.sums){{array(1), const_cast<void*>(last_params().input), 3 * 7168, 9}});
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

// Changes each rank's ticket on its way to the others.
Group::Adjust with_tickets(const std::function<void(comm::RegionTicket&, int sender, int receiver)>& change) {
  return [change](CommunicatorOptions& options, Runtime*&) {
    options.all_gather = [change, options](const void* mine, void* all, std::size_t bytes) {
      options.all_gather(mine, all, bytes);
      for (int sender = 0; sender < options.world; ++sender) {
        char* const message = static_cast<char*>(all) + static_cast<std::size_t>(sender) * bytes;
        const std::size_t lease = std::string_view(message, bytes).find("/dev/shm/");
        if (lease == std::string_view::npos || sender == options.rank) continue;
        char* const place = message + lease - offsetof(comm::RegionTicket, lease);
        comm::RegionTicket ticket;
        std::memcpy(&ticket, place, sizeof(ticket));
        change(ticket, sender, options.rank);
        std::memcpy(place, &ticket, sizeof(ticket));
      }
    };
  };
}

// Ranks do not find each other's regions in this process, unless they are of the same run of `ranks_in_each`.
Group::Adjust as_processes(int ranks_in_each, double timeout_seconds = 60) {
  return [=](CommunicatorOptions& options, Runtime*& own) {
    options.timeout_seconds = timeout_seconds;
    with_tickets([=](comm::RegionTicket& ticket, int sender, int receiver) {
      if (sender / ranks_in_each != receiver / ranks_in_each) ticket.id = 0;
    })(options, own);
  };
}

TEST_CASE_METHOD(Fixture, "A7: a rank on another host is never mapped") {
  const Group group(runtime, 2,
                    with_tickets([](comm::RegionTicket& ticket, int, int) { ticket.host = {'b'}; }));
  check_error(group.error(0), ErrorCode::peer_failed, {"another host"});
}

TEST_CASE_METHOD(Fixture, "A7: a link without native atomics, or that loses stores, leaves all with NCCL") {
  FakeNccl nccl(2);
  const auto check_route = [&](std::string_view cause) {
    const Group group(runtime, 2, [&](CommunicatorOptions& options, Runtime*& own) {
      as_processes(1)(options, own);
      nccl.give()(options, own);
    });
    for (const std::size_t rank : {0U, 1U}) {
      CHECK(group[rank].why_no_peer_memory() == cause);
      CHECK(prepare_allreduce_fusion(group[rank], norm_of(1)).program() == "nccl_bf16");
    }
  };
  driver.native_atomics = false;
  check_route("rank 0 cannot map the memory of rank 1: the link between their GPUs has no native atomics");
  CHECK(Group(runtime, 2, [](CommunicatorOptions& options, Runtime*&) { options.device = 1; })[0]
            .why_no_peer_memory()
            .empty());
  driver.native_atomics = driver.loses_ipc_stores = true;
  check_route("rank 0 did not get what rank 1 wrote to its memory");
  CHECK(driver.allocations_of_calls() == 0);
}

TEST_CASE_METHOD(Fixture, "A7: NCCL's variables turn peer memory off") {
  for (const auto& [name, value, off] : {std::tuple{"NCCL_P2P_DISABLE", "1", true},
                                         {"NCCL_P2P_DISABLE", "0", false},
                                         {"NCCL_P2P_LEVEL", "LOC", true},
                                         {"NCCL_P2P_LEVEL", "NVL", false}}) {
    ::setenv(name, value, 1);
    Runtime told = runtime_with_nccl(INGOT_FAKE_NCCL, fake_options());
    ::unsetenv(name);
    FakeNccl nccl(2);
    CHECK(contains(Group(told, 2, nccl.give())[1].why_no_peer_memory(), name) == off);
  }
}

TEST_CASE_METHOD(Fixture, "A7: memory that another process maps is freed only once that has unmapped it") {
  Group group(runtime, 2, as_processes(1, 0.05));
  REQUIRE(group[0].why_no_peer_memory().empty());
  // Each rank has a region, and a word on the host.
  REQUIRE(driver.allocations_of_calls() == 4);
  group.ranks[0].reset();
  CHECK(driver.allocations_of_calls() == 3);
  group.ranks[1].reset();
  CHECK(driver.allocations_of_calls() == 0);
}

TEST_CASE_METHOD(Fixture,
                 "A7: processes that each destroy two ranks in turn meet without running out of patience") {
  Group group(runtime, 4, as_processes(2));
  REQUIRE(group[0].why_no_peer_memory().empty());
  const Stopwatch waited;
  std::jthread other([&] {
    group.ranks[2].reset();
    group.ranks[3].reset();
  });
  group.ranks[0].reset();
  group.ranks[1].reset();
  other.join();
  CHECK(waited.seconds() < 4);
  CHECK(driver.allocations_of_calls() == 0);
}

TEST_CASE_METHOD(Fixture, "G2: set-up loads every operator's programs, or those that it can") {
  const auto by_default = [](CommunicatorOptions& options, Runtime*&) {
    options.device = 0;
    options.no_preload = CommunicatorOptions{}.no_preload;
  };
  runtime.preload(0, "allreduce_fusion");
  SECTION("all") {
    const Group group(runtime, 2, by_default);
    const std::uint64_t loads = runtime.counters().loads;
    runtime.preload(0);
    CHECK(runtime.counters().loads == loads);
  }
  SECTION("others that fail do not stop it") {
    driver.on_load = [] { return CUDA_ERROR_OUT_OF_MEMORY; };
    CHECK(Group(runtime, 2, by_default)[1].rank() == 1);
  }
}

}  // namespace
}  // namespace ingot::test::on_host
