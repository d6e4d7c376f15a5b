// Every operator beside a kernel that holds SMs, and that cannot end until they have.
#include <deque>

#include "ingot/ingot.h"
#include "tests/gpu/ranks.h"

namespace ingot::test::crowded {
namespace {

using bench::Buffer;
using Bytes = std::vector<std::uint8_t>;

// A call of each program that fills the GPU or whose blocks meet. All read the same bytes, which are a small
// positive number in every format.
class Calls {
 public:
  explicit Calls(Rank& rank) : rank_(rank) {
    input_.fill(0x30);
    zeros_.fill(0);
    for (Buffer& output : outputs_) output.fill(0xFF);
  }

  // Returns how many ran.
  std::size_t enqueue() {
    made_ = 0;
    each_program("grouped_fp8_gemm", [&](void* out, const Launch& launch) {
      grouped_fp8_gemm(rank_.runtime,
                       {.m = 512,
                        .n = 8192,
                        .k = 256,
                        .groups = 1,
                        .a = input_.data(),
                        .a_scales = input_.data(),
                        .b = input_.data(),
                        .b_scales = input_.data(),
                        .m_indices = zeros_.data<std::int32_t>(),
                        .d = out},
                       launch);
    });
    each_program("mm_fp4", [&](void* out, const Launch& launch) {
      const auto operand = [&](std::int64_t rows) {
        return Fp4Operand{input_.data(), input_.data(), Fp4ScaleLayout::tiles_128x4,
                          fp4_scale_bytes(Fp4Format::nvfp4, Fp4ScaleLayout::tiles_128x4, rows, 8192)};
      };
      mm_fp4(rank_.runtime,
             {.m = 8,
              .n = 4096,
              .k = 8192,
              .a = operand(8),
              .b = operand(4096),
              .d = out,
              .backend = Fp4Backend::ingot,
              .workspace = workspace_.data(),
              .workspace_bytes = kLarge},
             launch);
    });
    each_program("sampling", [&](void* out, const Launch& launch) {
      sample(rank_.runtime,
             {.from = {.rows = 200, .vocabulary = 32000, .input = input_.data(), .top_p = {0.9F}},
              .tokens = out},
             launch);
    });
    for (const InputType weights : {InputType::bf16, InputType::e4m3}) {
      each_program("linear", [&](void* out, const Launch& launch) {
        ingot::linear(rank_.runtime,
                      {.m = 2,
                       .n = 4096,
                       .k = 1024,
                       .x = input_.data(),
                       .weight = input_.data(),
                       .out = out,
                       .weight_scales = weights == InputType::e4m3 ? input_.data<float>() : nullptr,
                       .weight_type = weights,
                       .workspace = workspace_.data(),
                       .workspace_bytes = kLarge},
                      launch);
      });
    }
    for (const std::int64_t tokens : {2, 200}) enqueue_experts(tokens);
    return made_;
  }

  void enqueue_experts(std::int64_t tokens) {
    moe_layer(rank_.runtime,
              {.tokens = tokens,
               .hidden = 1024,
               .intermediate = 128,
               .experts = 4,
               .top_k = 2,
               .x = input_.data(),
               .topk_ids = zeros_.data(),
               .topk_weights = input_.data<float>(),
               .gate_up = input_.data(),
               .gate_up_scales = input_.data(),
               .down = input_.data(),
               .down_scales = input_.data(),
               .out = outputs_.at(made_++).data(),
               .workspace = workspace_.data(),
               .workspace_bytes = kLarge},
              rank_.gpu.launch());
    PackedExperts experts{.weights = WeightFormat::bf16,
                          .experts = 4,
                          .hidden = 4096,
                          .intermediate = 512,
                          .data = input_.data()};
    experts.expert_bytes = packed_expert_bytes(experts);
    each_program("moe_layer", [&](void* out, const Launch& launch) {
      moe_block(rank_.runtime,
                {.tokens = tokens,
                 .top_k = 2,
                 .x = input_.data(),
                 .topk_ids = zeros_.data(),
                 .topk_weights = input_.data<float>(),
                 .out = out,
                 .routed = experts,
                 .workspace = workspace_.data(),
                 .workspace_bytes = kLarge},
                launch);
    });
  }

  [[nodiscard]] bool wrote_every_output() const {
    return std::all_of(
        outputs_.begin(), outputs_.begin() + static_cast<std::ptrdiff_t>(made_),
        [](const Buffer& output) { return output.download<std::uint32_t>().front() != 0xFFFFFFFF; });
  }

 private:
  static constexpr std::size_t kLarge = 64 << 20;

  template <class Call>
  void each_program(std::string_view op, Call call) {
    for (const Program* program :
         rank_.gpu.environment().programs_of(engine_of(rank_.runtime).registry().named(op).manifest)) {
      Launch launch = rank_.gpu.launch();
      launch.program = program->id;
      try {
        call(outputs_.at(made_).data(), launch);
        ++made_;
      } catch (const Error& error) {
        // It is for another kind of call.
        if (error.argument() != std::string_view("program")) throw;
      }
    }
  }

  std::deque<Buffer> new_outputs() const {
    std::deque<Buffer> outputs;
    while (outputs.size() < 64) outputs.emplace_back(rank_.gpu, std::size_t{512} * 8192 * 2);
    return outputs;
  }

  Rank& rank_;
  Buffer input_{rank_.gpu, kLarge};
  Buffer zeros_{rank_.gpu, 4096};
  Buffer workspace_{rank_.gpu, kLarge};
  std::deque<Buffer> outputs_ = new_outputs();
  std::size_t made_ = 0;
};

TEST_CASE("G2, A10: after set-up, first calls run to their end beside a kernel that spins on a peer",
          "[ranks][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 2, [](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 512, .hidden = 7168}, true);
    const bench::AllreduceProblem problem({.pattern = AllreducePattern::norm, .tokens = 512, .hidden = 7168},
                                          rank.world, 1);
    const bench::AllreduceOperands operands(rank.gpu, problem, rank.index);
    std::optional<Calls> calls;
    if (rank.index == 1) calls.emplace(rank);
    const std::uint64_t loads = rank.runtime.counters().loads;
    // Rank 0 spins from its turn on, and gives up if rank 1 waits for the whole device or for those SMs.
    std::size_t made = 0;
    rank.take_turns([&] {
      if (calls) made = calls->enqueue();
      rank.gpu.synchronize();
      allreduce_fusion(communicator, operands.full_args(), rank.gpu.launch());
    });
    rank.barrier();
    communicator.check();
    require(rank.runtime.counters().loads == loads, "a call loaded a program");
    require(!calls || (made >= 6 && calls->wrote_every_output()), "some calls did not run");
    rank.barrier();
  });
}

}  // namespace
}  // namespace ingot::test::crowded
