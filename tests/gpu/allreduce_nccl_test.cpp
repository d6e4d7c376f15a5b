// The NCCL route: with the real library on a rank for each GPU, and with a stand-in for more.
#include "runtime/comm/nccl.h"
#include "tests/gpu/ranks.h"
#include "tests/support/fake_nccl.h"

namespace ingot::test::allreduce_nccl {
namespace {

using bench::AllreduceOperands;
using bench::AllreduceProblem;

// Whole numbers, whose sum is the same in NCCL's order.
AllreduceProblem whole_problem(const AllreduceFusionArgs& sizes, int world) {
  AllreduceProblem problem(sizes, world, 1);
  for (auto& input : problem.inputs) {
    for (float& value : input) value = std::round(value * 3) + 0.0F;
  }
  return problem;
}

void check_route(const Rank& rank, const Communicator& communicator, AllreduceAlgorithm algorithm) {
  for (const InputType type : {InputType::bf16, InputType::fp16, InputType::fp32}) {
    for (const int pattern : {0, 1, 2, 3, 8, 11}) {
      const AllreduceProblem problem = whole_problem({.pattern = static_cast<AllreducePattern>(pattern),
                                                      .tokens = sized(150, 5),
                                                      .hidden = 1040,
                                                      .type = type,
                                                      .fp32_acc = (pattern + static_cast<int>(type)) % 2 == 0,
                                                      .scale_layout = Fp4ScaleLayout::tiles_128x4,
                                                      .algorithm = algorithm},
                                                     rank.world);
      const AllreduceOperands operands(rank.gpu, problem, rank.index);
      require(prepare_allreduce_fusion(communicator, operands.full_args()).program().starts_with("nccl_"),
              "the route");
      rank.run_and_judge(communicator, operands, {.pdl = pattern % 2 == 1, .max_sms = pattern % 3});
    }
  }
}

TEST_CASE("the NCCL route runs over the real library, eagerly and in a graph", "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::optional<SharedLibrary> library;
  try {
    library.emplace(engine_of(testbed->runtime).settings().nccl, ErrorCode::driver_unavailable);
  } catch (const Error& error) {
    return not_applicable(error.what());
  }
  // NCCL refuses two ranks on one GPU.
  const int world = std::min(testbed->gpu.driver().device_count, 16);
  std::vector<ncclComm*> comms(static_cast<std::size_t>(world));
  REQUIRE(library->symbol<int(ncclComm**, int, const int*)>("ncclCommInitAll")(comms.data(), world,
                                                                               nullptr) == 0);
  run_as_threads(testbed->runtime, world, [&](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 150,
                                                 .hidden = 1040,
                                                 .type = InputType::fp32,
                                                 .nccl_comm = comms[static_cast<std::size_t>(rank.index)],
                                                 .no_peer_memory = true});
    check_route(rank, communicator, AllreduceAlgorithm::automatic);
    const AllreduceProblem problem =
        whole_problem({.pattern = AllreducePattern::norm, .tokens = 5, .hidden = 7168}, world);
    const AllreduceOperands operands(rank.gpu, problem, rank.index);
    operands.poison_outputs();
    std::optional<Graph> graph;
    rank.take_turns([&] {
      graph.emplace(rank.gpu,
                    [&] { allreduce_fusion(communicator, operands.full_args(), rank.gpu.launch()); });
    });
    graph->replay();
    require(operands.fault_in(rank.runtime, operands.outputs()).empty(), "the replay");
  });
  for (ncclComm* comm : comms) CHECK(library->symbol<int(ncclComm*)>("ncclCommDestroy")(comm) == 0);
}

TEST_CASE("the NCCL route runs on four ranks over a stand-in", "[ranks][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Runtime runtime = runtime_with_nccl(INGOT_FAKE_NCCL, shared_cache_options());
  run_as_threads(runtime, 4, [](Rank& rank) {
    const CommunicatorOptions sizes{.max_tokens = 150, .hidden = 1040, .type = InputType::fp32};
    const Communicator beneath = rank.join(sizes);
    ncclComm double_of_nccl{
        rank.index, rank.world,
        [&](const void* input, void* output, std::size_t count, int code, CUstream stream) {
          const InputType type = code == 9 ? InputType::bf16 : code == 6 ? InputType::fp16 : InputType::fp32;
          allreduce_fusion(beneath,
                           {.tokens = static_cast<std::int64_t>(count / 16),
                            .hidden = 16,
                            .pointers = {.input = input, .allreduce_out = output},
                            .type = type},
                           {.stream = stream});
          return 0;
        }};
    CommunicatorOptions options = sizes;
    options.nccl_comm = &double_of_nccl;
    check_route(rank, rank.join(options), AllreduceAlgorithm::nccl);
    options.no_peer_memory = rank.index == 2;
    const Communicator communicator = rank.join(options);
    check_route(rank, communicator, AllreduceAlgorithm::automatic);
    // The stand-in keeps the reference's order, so these sums are exact only if it was given FP32.
    const AllreduceProblem problem({.tokens = 150, .hidden = 1040, .fp32_acc = true}, rank.world, 1);
    rank.run_and_judge(communicator, {rank.gpu, problem, rank.index});
  });
  testbed->vouch_for_programs_of(runtime);
}

}  // namespace
}  // namespace ingot::test::allreduce_nccl
