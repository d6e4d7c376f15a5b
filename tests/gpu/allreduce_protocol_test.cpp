// The all-reduce over long runs, and beside ranks that are late, absent, dead or at odds.
#include <csignal>
#include <deque>
#include <random>
#include <thread>

#include "runtime/base/stopwatch.h"
#include "tests/gpu/ranks.h"
#include "tools/bench/kernels/params.h"

namespace ingot::test {
namespace allreduce_protocol {
namespace {

using bench::AllreduceOperands;
using bench::AllreduceProblem;
using bench::Buffer;
using kernels::u32;
using enum AllreduceAlgorithm;

// A call whose last output has been judged once.
struct Case {
  Case(const Rank& rank, const Communicator& communicator, const AllreduceFusionArgs& sizes,
       std::uint64_t seed)
      : problem(sizes, rank.world, seed),
        operands(rank.gpu, problem, rank.index),
        last(operands.codes.bytes() != 0  ? operands.codes
             : operands.norm.bytes() != 0 ? operands.norm
                                          : operands.sum),
        wanted(rank.gpu, last.bytes()) {
    rank.run_and_judge(communicator, operands);
    wanted.upload(last.download<std::uint8_t>());
    operands.poison_outputs();
  }

  AllreduceProblem problem;
  AllreduceOperands operands;
  const Buffer& last;
  Buffer wanted;
};

// All ranks draw the same calls, and their own delays.
class Soak {
 public:
  explicit Soak(Rank& rank) : rank_(rank), delays_(static_cast<unsigned>(rank.index) + 2) {
    using enum AllreducePattern;
    for (const AllreduceAlgorithm algorithm : {oneshot, twoshot}) {
      for (AllreduceFusionArgs sizes : std::initializer_list<AllreduceFusionArgs>{
               {.pattern = sum, .tokens = 1, .hidden = 8},
               {.pattern = nvfp4, .tokens = 3, .hidden = 7168, .scale_layout = Fp4ScaleLayout::linear},
               {.pattern = norm, .tokens = 17, .hidden = 1036, .type = InputType::fp32},
               {.pattern = token_fp8, .tokens = 40, .hidden = 2048, .type = InputType::fp16},
               {.pattern = sum, .tokens = 64, .hidden = 4096, .fp32_acc = true}}) {
        sizes.algorithm = algorithm;
        cases_.emplace_back(rank, communicator_, sizes, cases_.size() + 1);
      }
    }
    // Loads the helper while no rank waits.
    audit({});
    rank.take_turns([&] {
      while (graphs_.size() < 3) {
        graphs_.emplace_back(rank.gpu, [&] {
          for (int call = 0; call < kCallsPerGraph; ++call) enqueue_call();
        });
      }
    });
  }

  void run(int calls) {
    for (int made = 0, settled = 0; made < calls;) {
      // Or the driver's queues fill, and hide the sleeps.
      if (made - settled > 150) {
        rank_.gpu.synchronize();
        settled = made;
      }
      if (delays_() % 2048 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      if (choices_() % 16 == 0) {
        graphs_[choices_() % graphs_.size()].replay();
        made += kCallsPerGraph;
      } else {
        enqueue_call();
        ++made;
      }
    }
    rank_.barrier();
    communicator_.check();
    const u32 differences = differences_.download<u32>().front();
    require(differences == 0, fmt::format("{} words were wrong", differences));
    // The last audit left poison, so another must count it.
    audit_output(cases_.front());
    require(differences_.download<u32>().front() != 0, "the audit is blind");
  }

 private:
  // Odd, so that a replay finds the other mailbox.
  static constexpr int kCallsPerGraph = 25;

  void audit(const kernels::bench::AuditParams& params) { rank_.gpu.run_helper("audit", &params, 8); }

  void audit_output(const Case& each) {
    audit({each.last.data<u32>(), each.wanted.data<u32>(), nullptr, static_cast<u32>(each.last.bytes() / 4),
           0, differences_.data<u32>()});
  }

  // A slow producer fills the input, and the call may be launched before it ends.
  void enqueue_call() {
    const Case& each = cases_[choices_() % cases_.size()];
    const auto delay_ns = static_cast<u32>(delays_() % 32 == 0 ? delays_() % 50'000 : 0);
    audit({input_.data<u32>(), input_.data<u32>(), each.operands.input.data<u32>(),
           static_cast<u32>(each.operands.input.bytes() / 4), delay_ns, differences_.data<u32>()});
    AllreduceFusionArgs args = each.operands.usual_args();
    args.pointers.input = input_.data();
    const Launch launch{.stream = rank_.gpu.stream(), .pdl = delays_() % 2 == 0};
    allreduce_fusion(communicator_, args, launch);
    if (choices_() % 8 == 0) allreduce_fusion(communicator_, {.tokens = 0, .hidden = 8}, launch);
    if (choices_() % 8 == 0) allreduce_fusion(communicator_, args, launch);
    audit_output(each);
  }

  Rank& rank_;
  Communicator communicator_ = rank_.join({.max_tokens = 64, .hidden = 4096});
  std::minstd_rand choices_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::minstd_rand delays_;
  Buffer input_{rank_.gpu, std::size_t{64} * 4096 * 2};
  Buffer differences_{rank_.gpu, std::vector<u32>(1)};
  std::deque<Case> cases_;
  std::deque<Graph> graphs_;
};

void soak_as_process(Rank& rank) {
  Soak soak(rank);
  soak.run(1'000);
  rank.barrier();
}

void require_failure(const std::function<void()>& action, std::string_view part) {
  std::string message = "no error";
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::peer_failed && contains(error.what(), part)) return;
    message = error.what();
  }
  require(false, fmt::format("expected '{}', but got: {}", part, message));
}

// With the last rank gone. The context must survive, and later calls must be refused.
void call_in_vain(const Rank& rank, const Communicator& communicator, const AllreduceOperands& operands) {
  const Stopwatch waited;
  for (int call = 0; call < 20; ++call)
    allreduce_fusion(communicator, operands.full_args(), rank.gpu.launch());
  rank.gpu.synchronize();
  require(waited.seconds() < 3, "every queued call waited anew");
  const std::string cause = fmt::format("rank {} did not join a call", rank.world - 1);
  require_failure([&] { communicator.check(); }, cause);
  require_failure([&] { allreduce_fusion(communicator, operands.full_args(), rank.gpu.launch()); }, cause);
  require(operands.norm.download<std::uint16_t>().back() == 0x7FFF, "a call that gave up did not give NaN");
}

AllreduceProblem norm_problem(int world, AllreduceAlgorithm algorithm, std::int64_t tokens = 40) {
  return {{.pattern = AllreducePattern::norm, .tokens = tokens, .hidden = 7168, .algorithm = algorithm},
          world,
          1};
}

void outlive_a_killed_rank(Rank& rank) {
  const Communicator communicator = rank.join({.max_tokens = 40, .hidden = 7168, .timeout_seconds = 0.5});
  const AllreduceProblem problem = norm_problem(rank.world, twoshot);
  const AllreduceOperands operands(rank.gpu, problem, rank.index);
  rank.run_and_judge(communicator, operands);
  rank.barrier();
  if (rank.index == rank.world - 1) std::raise(SIGKILL);
  call_in_vain(rank, communicator, operands);
}

TEST_CASE("A5, A6: 100000 mixed calls as streams, with late ranks, cross the counter's wrap twice",
          "[ranks][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 4, [](Rank& rank) { Soak(rank).run(100'000); });
}

TEST_CASE("A5: 1000 mixed calls as processes over CUDA IPC", "[ranks][processes][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const int world = std::clamp(testbed->gpu.driver().device_count, 2, 16);
  CHECK(run_as_processes(world, soak_as_process) == std::vector(static_cast<std::size_t>(world), 0));
}

TEST_CASE("A2: a killed process gives the others a timed error that names it",
          "[ranks][processes][hardware]") {
  if (!Testbed::open()) return;
  CHECK(run_as_processes(3, outlive_a_killed_rank) == std::vector{0, 0, -SIGKILL});
}

TEST_CASE("A2: a rank that has left is named, and a new communicator works", "[ranks][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 4, [](Rank& rank) {
    for (const AllreduceAlgorithm algorithm : {oneshot, twoshot}) {
      std::optional communicator = rank.join({.max_tokens = 40, .hidden = 7168, .timeout_seconds = 0.3});
      const AllreduceProblem problem = norm_problem(rank.world, algorithm);
      const AllreduceOperands operands(rank.gpu, problem, rank.index);
      rank.run_and_judge(*communicator, operands);
      if (rank.index == 3) communicator.reset();
      rank.barrier();
      if (communicator) call_in_vain(rank, *communicator, operands);
      rank.barrier();
    }
  });
}

TEST_CASE("A2: a rank that makes another call is named on every rank, long before the timeout",
          "[ranks][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 4, [](Rank& rank) {
    for (const AllreduceProblem& odd : {norm_problem(4, oneshot, 39), norm_problem(4, oneshot, 41),
                                        norm_problem(4, twoshot), norm_problem(4, oneshot)}) {
      const Communicator communicator = rank.join({.max_tokens = 41, .hidden = 7168});
      const AllreduceProblem problem = rank.index == 2 ? odd : norm_problem(4, oneshot);
      const AllreduceOperands operands(rank.gpu, problem, rank.index);
      AllreduceFusionArgs args = operands.full_args();
      // The last is the others' call, but with no tokens.
      if (rank.index == 2 && args.tokens == 40 && args.algorithm == oneshot) args.tokens = 0;
      rank.barrier();
      const Stopwatch waited;
      allreduce_fusion(communicator, args, rank.gpu.launch());
      rank.barrier();
      require_failure([&] { communicator.check(); }, "rank 2 ");
      require_failure([&] { communicator.check(); }, "made another call");
      require(waited.seconds() < 1, "it waited for the timeout");
    }
  });
}

}  // namespace
}  // namespace allreduce_protocol

std::span<const RankBody> process_bodies() {
  static constexpr std::array kBodies = {allreduce_protocol::soak_as_process,
                                         allreduce_protocol::outlive_a_killed_rank};
  return kBodies;
}

}  // namespace ingot::test
