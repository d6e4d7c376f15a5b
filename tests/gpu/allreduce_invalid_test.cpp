// What bad data, and peers that fail, do to the all-reduce's outputs.
#include <cmath>
#include <cstring>
#include <random>

#include "runtime/comm/group.h"
#include "runtime/ops/allreduce_fusion/epilogue.h"
#include "tests/gpu/ranks.h"

namespace ingot::test::allreduce_invalid {
namespace {

using bench::AllreduceOperands;
using bench::AllreduceOutputs;
using bench::AllreduceProblem;
using bench::Buffer;
using kernels::u32;
using ops::allreduce_fusion::Quantizer;
using Bytes = AllreduceOutputs::Bytes;
using enum AllreducePattern;

constexpr std::array kAlgorithms = {AllreduceAlgorithm::oneshot, AllreduceAlgorithm::twoshot};

// One value's bits in each output, with those of its scale above its code.
struct Element {
  u32 sum = 0;
  u32 residual = 0;
  u32 norm = 0;
  std::uint64_t quantised = 0;
};

class Reader {
 public:
  explicit Reader(const AllreduceFusionArgs& args)
      : p(ops::allreduce_fusion::checked_params(args)),
        type_(args.type),
        bytes_(static_cast<u32>(comm::element_bytes(args.type))) {}

  // How many values share a scale.
  [[nodiscard]] u32 span() const {
    if (p.quantizer == Quantizer::kNvfp4) return 16;
    if (p.quantizer == Quantizer::kGroupFp8) return p.group_lanes * (16 / bytes_);
    return p.quantizer == Quantizer::kTokenFp8 ? p.hidden : 1;
  }

  [[nodiscard]] Element at(const AllreduceOutputs& outputs, u32 token, u32 column) const {
    const u32 index = token * p.hidden + column;
    const u32 group = column / span();
    u32 code = 0;
    u32 scale = 0;
    if (p.quantizer == Quantizer::kNvfp4) {
      code = word(outputs.codes, index / 2, 1) >> index % 2 * 4 & 15;
      scale = outputs.scales.at(p.fp4_scales.offset(token, group));
    } else {
      code = word(outputs.codes, index, 1);
      const u32 packed = (group / 4 * ((p.tokens + 3) / 4 * 4) + token) * 4 + group % 4;
      scale = p.quantizer == Quantizer::kGroupFp8 ? word(outputs.scales, packed, 1)
                                                  : word(outputs.scales, token, 4);
    }
    return {word(outputs.sum, index, bytes_), word(outputs.residual, index, bytes_),
            word(outputs.norm, index, bytes_), std::uint64_t{scale} << 32 | code};
  }

  [[nodiscard]] bool is_nan(u32 bits) const { return magnitude(bits) > infinity(); }
  [[nodiscard]] bool is_finite(u32 bits) const { return magnitude(bits) < infinity(); }

  // Also if there is no quantised output.
  [[nodiscard]] bool is_invalid(std::uint64_t quantised) const {
    const auto scale = static_cast<u32>(quantised >> 32);
    switch (p.quantizer) {
      case Quantizer::kStaticFp8: return (quantised & 0x7F) == 0x7F;
      case Quantizer::kNvfp4: return (scale & 0x7F) == 0x7F;
      case Quantizer::kGroupFp8: return scale == 0xFF;
      case Quantizer::kTokenFp8: return (scale & 0x7FFFFFFF) > 0x7F800000;
      default: return true;
    }
  }

  void overwrite(const Buffer& array, u32 index, u32 bits) const {
    Bytes all = array.download<std::uint8_t>();
    std::memcpy(&all.at(std::size_t{index} * bytes_), &bits, bytes_);
    array.upload(all);
  }

  [[nodiscard]] u32 sign() const { return 1U << (bytes_ * 8 - 1); }
  [[nodiscard]] u32 infinity() const {
    return type_ == InputType::fp32 ? 0x7F800000 : type_ == InputType::bf16 ? 0x7F80 : 0x7C00;
  }

  ops::allreduce_fusion::Params p;

 private:
  [[nodiscard]] u32 magnitude(u32 bits) const { return bits & ~sign(); }

  // 0 for an output that the pattern lacks.
  static u32 word(const Bytes& array, u32 index, u32 bytes) {
    u32 bits = 0;
    if (!array.empty()) std::memcpy(&bits, &array.at(std::size_t{index} * bytes), bytes);
    return bits;
  }

  InputType type_;
  u32 bytes_;
};

std::string describe(const AllreduceFusionArgs& args) {
  return fmt::format("pattern={} type={} algorithm={} tokens={} hidden={} group={}",
                     static_cast<int>(args.pattern), static_cast<int>(args.type),
                     static_cast<int>(args.algorithm), args.tokens, args.hidden, args.group_size);
}

// The ranks share a runtime. An empty cause stands for none.
void require_counted(const Rank& rank, std::string_view cause, const std::string& call) {
  rank.barrier();
  std::string message;
  try {
    if (rank.index == 0) rank.runtime.check();
  } catch (const Error& error) {
    message = error.what();
  }
  require(rank.index != 0 || (cause.empty() ? message.empty() : contains(message, cause)),
          fmt::format("{}: check() should name '{}', but gave '{}'", call, cause, message));
  rank.barrier();
}

enum class Spoilt { input, residual, gamma, scale_factor };

// Every rank draws the same numbers.
void check_bad_data(const Rank& rank, const Communicator& communicator, std::minstd_rand& random) {
  const auto below = [&](std::int64_t bound) { return static_cast<u32>(random() % static_cast<u32>(bound)); };
  const auto one_of = [&]<class T>(std::initializer_list<T> values) {
    return values.begin()[below(std::ssize(values))];
  };
  const AllreduceProblem problem({.pattern = one_of({norm, fp8, nvfp4, group_fp8, token_fp8}),
                                  .tokens = 1 + below(20),
                                  .hidden = 16 * (1 + std::int64_t{below(140)}),
                                  .type = one_of({InputType::bf16, InputType::fp16, InputType::fp32}),
                                  .scale_layout = one_of({Fp4ScaleLayout::tiles_128x4,
                                                          Fp4ScaleLayout::tiles_8x4, Fp4ScaleLayout::linear}),
                                  .group_size = 16 << below(4),
                                  .algorithm = kAlgorithms.at(below(2))},
                                 rank.world, 1 + below(1000));
  const AllreduceOperands operands(rank.gpu, problem, rank.index);
  const AllreduceOutputs clean = rank.run_and_judge(communicator, operands);
  require_counted(rank, "", describe(problem.args));

  const Reader reader(problem.args);
  const bool quantises = reader.p.quantizer != Quantizer::kNone;
  const bool scaled = problem.args.pattern == fp8 || problem.args.pattern == nvfp4;
  const auto spoilt = static_cast<Spoilt>(below(scaled ? 4 : quantises ? 3 : 2));
  const u32 bad_token = below(problem.args.tokens);
  const u32 bad_column = below(problem.args.hidden);
  const u32 bad_index = bad_token * reader.p.hidden + bad_column;
  // The square of the largest finite value overflows FP32, but for FP16's.
  const bool may_overflow = spoilt != Spoilt::gamma && problem.args.type != InputType::fp16;
  const u32 magnitude =
      one_of({reader.infinity(), reader.sign() - 1, reader.infinity() - (may_overflow ? 1 : 0)});
  const u32 bits = magnitude | below(2) * reader.sign();
  const float factor = one_of({0.0F, -1.0F, NAN, INFINITY});
  if (spoilt == Spoilt::input && rank.index == 1) reader.overwrite(operands.input, bad_index, bits);
  if (spoilt == Spoilt::residual) reader.overwrite(operands.residual_in, bad_index, bits);
  if (spoilt == Spoilt::gamma) reader.overwrite(operands.gamma, bad_column, bits);
  if (spoilt == Spoilt::scale_factor) operands.scale_factor.upload(std::vector{factor});
  rank.run(communicator, operands, operands.full_args());

  const AllreduceOutputs outputs = operands.outputs();
  const std::string call =
      fmt::format("{} spoilt={} at [{}, {}] bits={:#x} factor={}", describe(problem.args),
                  static_cast<int>(spoilt), bad_token, bad_column, bits, factor);
  for (u32 token = 0; token < reader.p.tokens; ++token) {
    for (u32 column = 0; column < reader.p.hidden; ++column) {
      const Element got = reader.at(outputs, token, column);
      const Element was = reader.at(clean, token, column);
      const bool in_row = spoilt <= Spoilt::residual && token == bad_token;
      const bool in_gamma = spoilt == Spoilt::gamma && column == bad_column;
      const bool in_group = spoilt == Spoilt::gamma && column / reader.span() == bad_column / reader.span();
      const bool sums =
          (in_row && column == bad_column) || (got.sum == was.sum && got.residual == was.residual);
      const bool norms = in_row     ? reader.is_nan(got.norm)
                         : in_gamma ? !reader.is_finite(got.norm)
                                    : got.norm == was.norm;
      const bool codes = in_row || in_group || spoilt == Spoilt::scale_factor
                             ? reader.is_invalid(got.quantised)
                             : got.quantised == was.quantised;
      if (sums && norms && codes) continue;
      require(false,
              fmt::format(
                  "{}: [{}, {}] has the sum {:#x}, norm {:#x} and code {:#x}, after {:#x}, {:#x} and {:#x}",
                  call, token, column, got.sum, got.norm, got.quantised, was.sum, was.norm, was.quantised));
    }
  }
  require_counted(rank, spoilt == Spoilt::scale_factor ? "scale_factor" : "NaN or infinite", call);
}

TEST_CASE("the all-reduce makes invalid just what depends on bad data, and counts it", "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 2, [](Rank& rank) {
    const Communicator communicator = rank.join({.max_tokens = 20, .hidden = 2240, .type = InputType::fp32});
    std::minstd_rand random(16);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int trial = 0; trial < 80; ++trial) check_bad_data(rank, communicator, random);
  });
}

// Rank 1 stays away, or else sends FP16 for BF16, which fills the same places of a mailbox.
void check_failed_peer(const Rank& rank, AllreduceFusionArgs sizes, bool absent) {
  const Communicator communicator =
      rank.join({.max_tokens = sizes.tokens, .hidden = sizes.hidden, .timeout_seconds = absent ? 0.02 : 3});
  if (rank.index == 1) sizes.type = InputType::fp16;
  const AllreduceProblem problem(sizes, rank.world, 1);
  const AllreduceOperands operands(rank.gpu, problem, rank.index);
  const std::string call = fmt::format("{} absent={}", describe(sizes), absent);
  const bool calls = !absent || rank.index != 1;
  operands.poison_outputs();
  rank.barrier();
  Launch launch = rank.gpu.launch();
  // So that each cluster takes several tokens.
  launch.max_sms = 2;
  if (calls) allreduce_fusion(communicator, operands.full_args(), launch);
  require_counted(rank, absent ? "did not come in time" : "made another call", call);
  const Reader reader(problem.args);
  const AllreduceOutputs outputs = operands.outputs();
  for (u32 token = 0; calls && token < reader.p.tokens; ++token) {
    for (u32 column = 0; column < reader.p.hidden; ++column) {
      const Element got = reader.at(outputs, token, column);
      const bool rest =
          reader.is_nan(got.residual) && reader.is_nan(got.norm) && reader.is_invalid(got.quantised);
      if (reader.is_nan(got.sum) && (sizes.pattern == sum || rest)) continue;
      require(false, fmt::format("{}: [{}, {}] has the sum {:#x}, residual {:#x}, norm {:#x} and code {:#x}",
                                 call, token, column, got.sum, got.residual, got.norm, got.quantised));
    }
  }
}

TEST_CASE("A2: beside a peer that is absent or sends another type, every output is NaN, and counted",
          "[ranks]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  run_as_threads(testbed->runtime, 3, [](Rank& rank) {
    for (const AllreducePattern pattern : {sum, norm, fp8, nvfp4, group_fp8, token_fp8}) {
      for (const AllreduceAlgorithm algorithm : kAlgorithms) {
        const AllreduceFusionArgs sizes{.pattern = pattern,
                                        .tokens = 19,
                                        .hidden = 2064,
                                        .scale_layout = Fp4ScaleLayout::tiles_128x4,
                                        .algorithm = algorithm};
        for (const bool absent : {false, true}) check_failed_peer(rank, sizes, absent);
      }
    }
  });
}

}  // namespace
}  // namespace ingot::test::allreduce_invalid
