#include "tools/bench/exact_benchmark.h"
#include "tools/bench/fp8_quantize/reference.h"
#include "tools/bench/scale_array.h"

namespace ingot::bench {
namespace fp8 {
namespace {

constexpr Magnitudes kFiniteValues = {.block = 128, .lowest = -20, .binades = 30};

ExactProblem tokens_problem(QuantizeFp8Args args, std::uint32_t seed) {
  const std::size_t k = to_size(args.k);
  args.q_row_stride = args.k;
  args.scale_stride = scale_words(args.scale_format, args.k);
  const auto arrays_of = [=](std::size_t rows) {
    QuantizeFp8Args part = args;
    part.m = static_cast<std::int64_t>(rows);
    const Floats x = args.swiglu ? random_gates_and_ups(rows, k, seed)
                                 : random_values(args.input_type, rows * k, kFiniteValues, seed);
    const Quantized wanted = quantized_tokens(part, x);
    return ExactArrays{{encode(args.input_type, x)}, {wanted.q, as_bytes(wanted.scales)}};
  };
  return {1, args.m, arrays_of,
          [=](Runtime& runtime, const std::vector<void*>& arrays, const Launch& launch) mutable {
            args.x = arrays[0];
            args.q = arrays[1];
            args.scales = arrays[2];
            quantize_fp8(runtime, args, launch);
          }};
}

ExactProblem blocks_problem(QuantizeFp8BlocksArgs args, std::uint32_t seed) {
  const auto arrays_of = [=](std::size_t rows) {
    QuantizeFp8BlocksArgs part = args;
    part.n = static_cast<std::int64_t>(rows);
    const Floats x = random_values(args.input_type, rows * to_size(args.k), kFiniteValues, seed);
    const Quantized wanted = quantized_blocks(part, x);
    return ExactArrays{{encode(args.input_type, x)}, {wanted.q, as_bytes(wanted.scales)}};
  };
  return {args.groups, args.n, arrays_of,
          [=](Runtime& runtime, const std::vector<void*>& arrays, const Launch& launch) mutable {
            args.x = arrays[0];
            args.q = arrays[1];
            args.scales = static_cast<float*>(arrays[2]);
            quantize_fp8_blocks(runtime, args, launch);
          }};
}

ExactProblem packing_problem(PackUe8m0Args args) {
  const auto arrays_of = [blocks = to_size(args.k_blocks)](std::size_t rows) {
    Floats scales(rows * blocks);
    ScaleArray packed(ScaleFormat::ue8m0, ScaleLayout::k_major, 1, rows, blocks, false);
    std::ranges::fill(packed.words, 0);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      scales[i] = std::ldexp(1.0F, static_cast<int>(i % 37) - 30);
      packed.set(i / blocks, i % blocks, scales[i]);
    }
    return ExactArrays{{as_bytes(scales)}, {as_bytes(packed.words)}};
  };
  return {args.groups, args.rows, arrays_of,
          [=](Runtime& runtime, const std::vector<void*>& arrays, const Launch& launch) mutable {
            args.scales = static_cast<const float*>(arrays[0]);
            args.packed = arrays[1];
            pack_ue8m0(runtime, args, launch);
          }};
}

ExactProblem problem_of(const Shape& shape, std::uint32_t seed) {
  const std::string job = text_of(shape, "job");
  const std::int64_t groups = size_of(shape, "groups");
  const std::int64_t m = size_of(shape, "m");
  const std::int64_t k = size_of(shape, "k");
  const bool ue8m0 = text_of(shape, "scales") == "ue8m0";
  if (job == "pack_scales")
    return packing_problem({.groups = groups, .rows = m, .k_blocks = (k + 127) / 128});
  if (job == "blocks") return blocks_problem({.groups = groups, .n = m, .k = k, .power_of_two = ue8m0}, seed);
  return tokens_problem({.m = groups * m,
                         .k = k,
                         .input_type = type_named(job),
                         .scale_format = ue8m0 ? ScaleFormat::ue8m0 : ScaleFormat::fp32,
                         .swiglu = job == "tokens_swiglu"},
                        seed);
}

}  // namespace
}  // namespace fp8

std::unique_ptr<Benchmark> fp8_quantize_benchmark(const Options& options) {
  return exact_benchmark("fp8_quantize", [seed = static_cast<std::uint32_t>(options.seed)](
                                             const Shape& shape) { return fp8::problem_of(shape, seed); });
}

}  // namespace ingot::bench
