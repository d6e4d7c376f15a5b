// What the fused all-reduce computes, with ranks as threads.
#include <bit>

#include "ingot/fp8_quantize.h"
#include "runtime/ops/allreduce_fusion/features.h"
#include "tests/gpu/ranks.h"
#include "tools/bench/number_formats.h"

namespace ingot::test::allreduce_results {
namespace {

using bench::AllreduceOperands;
using bench::AllreduceOutputs;
using bench::AllreduceProblem;
using Bytes = AllreduceOutputs::Bytes;
using enum AllreducePattern;

constexpr std::array kPatterns = {sum,          norm,
                                  fp8,          nvfp4,
                                  norm_and_fp8, norm_and_nvfp4,
                                  group_fp8,    norm_and_group_fp8,
                                  token_fp8,    norm_and_token_fp8};
constexpr std::array kTypes = {InputType::bf16, InputType::fp16, InputType::fp32};
constexpr std::array kAlgorithms = {AllreduceAlgorithm::oneshot, AllreduceAlgorithm::twoshot};

template <class T>
T in_turn(std::size_t turn, std::initializer_list<T> values) {
  return values.begin()[turn % values.size()];
}

// The lists have lengths with no common factor, so that their values meet in ever new ways.
AllreduceFusionArgs varied(std::size_t turn, AllreducePattern pattern, InputType type,
                           AllreduceAlgorithm algorithm) {
  using enum Fp4ScaleLayout;
  const bool fp4 = pattern == nvfp4 || pattern == norm_and_nvfp4;
  const std::int64_t short_by = fp4 || turn % 2 == 0 ? 0 : type == InputType::fp32 ? 4 : 8;
  return {.pattern = pattern,
          .tokens = in_turn(turn, {1, 3, sized(130, 33), 16, 17, 2, sized(45, 9)}),
          .hidden = in_turn(turn, {16, 144, 1040, 2064, 272, 7168, 512, 48, 784, 4096, 80}) - short_by,
          .type = type,
          .eps = 1e-5F,
          .weight_bias = turn % 5 < 2 ? 1.0F : 0.0F,
          .fp32_acc = turn % 13 < 6,
          .scale_layout = in_turn(turn, {tiles_128x4, linear, tiles_8x4, tiles_128x4, linear}),
          .group_size = in_turn(turn, {0, 16, 32, 64, 128}),
          .algorithm = algorithm};
}

void check_usual_call(const Rank& rank, const Communicator& communicator, const AllreduceOperands& operands,
                      AllreduceOutputs wanted) {
  const AllreduceFusionArgs args = operands.usual_args();
  rank.run(communicator, operands, args);
  if (args.pointers.allreduce_out == nullptr) std::ranges::fill(wanted.sum, AllreduceOutputs::kPoison);
  if (args.pointers.norm_out == nullptr) std::ranges::fill(wanted.norm, AllreduceOutputs::kPoison);
  require(operands.outputs() == wanted, "leaving out an optional output changes another, or it is written");
}

void check_all_patterns(Rank& rank) {
  const Communicator communicator = rank.join({.max_tokens = 130, .hidden = 7168, .type = InputType::fp32});
  auto turn = static_cast<std::size_t>(rank.world);
  for (const AllreducePattern pattern : kPatterns) {
    for (const InputType type : kTypes) {
      for (const AllreduceAlgorithm algorithm : std::span(kAlgorithms).first(rank.world > 1 ? 2 : 1)) {
        ++turn;
        const AllreduceProblem problem(varied(turn, pattern, type, algorithm), rank.world, turn);
        const AllreduceOperands operands(rank.gpu, problem, rank.index);
        check_usual_call(rank, communicator, operands, rank.run_and_judge(communicator, operands));
      }
    }
  }
}

TEST_CASE("A4: every pattern, type and algorithm gives the reference's result on every rank",
          "[ranks][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const int world : sized(std::vector{2, 3, 4, 8, 16}, {3}))
    run_as_threads(testbed->runtime, world, check_all_patterns);
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("A4: one rank alone runs every pattern", "[races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 1, check_all_patterns);
}

TEST_CASE("A4: every launch shape of both algorithms gives the same bits for each row that it accepts",
          "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 2, [](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 5, .hidden = 65536});
    const Operator& op = engine_of(rank.runtime).registry().defined_by(ops::allreduce_fusion::kDefinition);
    std::size_t turn = 0;
    for (const std::int64_t vectors : {2, 64, 258, 896, 1024, 1280, 2050, 7168, 8192}) {
      const AllreduceProblem problem({.pattern = in_turn(turn++, {norm_and_token_fp8, norm_and_nvfp4}),
                                      .tokens = 5,
                                      .hidden = vectors * 8,
                                      .scale_layout = Fp4ScaleLayout::tiles_128x4},
                                     rank.world, 1);
      const AllreduceOperands operands(rank.gpu, problem, rank.index);
      const AllreduceOutputs wanted = rank.run_and_judge(communicator, operands);
      for (const Program& shape : op.manifest.launch->shapes) {
        if (std::int64_t{shape.builds.front().threads} * shape.builds.front().cluster < vectors) continue;
        for (const std::string& pin : {"oneshot_bf16@" + shape.id, "twoshot_bf16@" + shape.id}) {
          // One SM leaves few clusters, so that each takes several tokens.
          rank.run(communicator, operands, operands.full_args(),
                   {.max_sms = in_turn(turn++, {1, 0, 1}), .program = pin});
          require(operands.outputs() == wanted, fmt::format("{} differs at {} vectors", pin, vectors));
        }
      }
    }
  });
}

TEST_CASE("the golden values of the sum, the norm and FP8", "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 4, [](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 1, .hidden = 8});
    const auto bf16 = [](const std::vector<float>& values) { return bench::encode(InputType::bf16, values); };
    for (const bool flag : {false, true}) {
      AllreduceProblem problem({.pattern = norm_and_fp8,
                                .tokens = 1,
                                .hidden = 8,
                                .eps = 1e-6F,
                                .weight_bias = flag ? 1.0F : 0.0F,
                                .fp32_acc = flag},
                               rank.world, 1);
      for (auto& input : problem.inputs) input.assign(8, &input == problem.inputs.data() ? 256 : 1);
      const float total = flag ? 260 : 256;
      require(rank.run_and_judge(communicator, {rank.gpu, problem, rank.index}).sum ==
                  bf16(std::vector(8, total)),
              "the sum");

      for (auto& input : problem.inputs) input.assign(8, 0);
      problem.residual = {1, -2, 3, 4, 1, -2, 3, 4};
      problem.gamma.assign(8, 0.5F);
      problem.scale_factor = 0x1p-6F;
      AllreduceOutputs got = rank.run_and_judge(communicator, {rank.gpu, problem, rank.index});
      got.norm.resize(8);
      got.codes.resize(4);
      require(got.norm == (flag ? bf16({0.546875, -1.09375, 1.640625, 2.1875})
                                : bf16({0.1826171875, -0.365234375, 0.546875, 0.73046875})),
              "the norm");
      require(got.codes == (flag ? Bytes{0x61, 0xE9, 0x6D, 0x71} : Bytes{0x54, 0xDC, 0x61, 0x64}),
              "the codes");
    }
  });
}

TEST_CASE("A1: any bit pattern arrives, the mailbox's own and negative zero included", "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 2, [](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 16, .hidden = 8192});
    for (const InputType type : kTypes) {
      const bool wide = type == InputType::fp32;
      const std::uint32_t signs = wide ? 0x80000000 : 0x80008000;
      const std::uint32_t infinity = type == InputType::fp16 ? 0x7C00 : 0x7F80;
      std::vector<std::uint32_t> words(1 << 16, signs);
      for (std::uint32_t half = 0; half < words.size() && rank.index == 1; ++half)
        words[half] = half * 0x10001;
      for (const AllreduceAlgorithm algorithm : kAlgorithms) {
        const AllreduceProblem problem(
            {.tokens = 16, .hidden = wide ? 4096 : 8192, .type = type, .algorithm = algorithm}, 2, 1);
        const AllreduceOperands operands(rank.gpu, problem, rank.index);
        operands.input.upload(words);
        rank.run(communicator, operands, operands.full_args());
        const auto sums = operands.sum.download<std::uint32_t>();
        for (std::uint32_t half = 0; half < sums.size(); ++half) {
          const bool nan =
              wide ? std::isnan(std::bit_cast<float>(half * 0x10001)) : (half & 0x7FFF) > infinity;
          require(sums[half] == (nan ? ~signs : half * 0x10001),
                  fmt::format("{:#x} gave {:#x}", half, sums[half]));
        }
      }
    }
  });
}

TEST_CASE("A9: outputs may take the inputs' places, and group scales are the stand-alone quantiser's",
          "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 4, [](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 70, .hidden = 2192});
    for (const AllreduceAlgorithm algorithm : kAlgorithms) {
      const AllreduceProblem problem(
          {.pattern = norm_and_group_fp8, .tokens = 70, .hidden = 2192, .algorithm = algorithm}, 4, 1);
      const AllreduceOperands operands(rank.gpu, problem, rank.index);
      const AllreduceOutputs wanted = rank.run_and_judge(communicator, operands);
      AllreduceFusionArgs args = operands.usual_args();
      args.pointers.residual_out = operands.input.data();
      args.pointers.norm_out = operands.residual_in.data();
      rank.run(communicator, operands, args);
      require(operands.input.download<std::uint8_t>() == wanted.residual, "the residual");
      require(operands.residual_in.download<std::uint8_t>() == wanted.norm, "the norm");

      operands.poison_outputs();
      // That one leaves the padding to its caller.
      operands.scales.fill(0);
      quantize_fp8(rank.runtime,
                   {.m = 70,
                    .k = 2192,
                    .x = operands.residual_in.data(),
                    .q = operands.codes.data(),
                    .scales = operands.scales.data(),
                    .scale_format = ScaleFormat::ue8m0,
                    .scale_layout = ScaleLayout::mn_major,
                    .scale_stride = 72},
                   rank.gpu.launch());
      require(operands.codes.download<std::uint8_t>() == wanted.codes, "the codes");
      require(operands.scales.download<std::uint8_t>() == wanted.scales, "the scales");
    }
  });
}

}  // namespace
}  // namespace ingot::test::allreduce_results
