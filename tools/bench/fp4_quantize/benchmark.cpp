#include "ingot/fp4_quantize.h"
#include "tools/bench/exact_benchmark.h"
#include "tools/bench/fp4_quantize/reference.h"

namespace ingot::bench {
namespace fp4 {
namespace {

ExactProblem problem_of(const Shape& shape, std::uint32_t seed) {
  static constexpr auto kLayout = Fp4ScaleLayout::tiles_128x4;
  const std::string job = text_of(shape, "job");
  const bool converts = job == "convert_scales";
  const bool decodes = job == "dequantize";
  const std::int64_t m = size_of(shape, "m");
  const std::int64_t k = size_of(shape, "k");
  const Fp4Format format = text_of(shape, "format").starts_with("mx") ? Fp4Format::mxfp4 : Fp4Format::nvfp4;
  const bool mxfp8 = text_of(shape, "format") == "mxfp8";
  if (mxfp8 && decodes) throw std::invalid_argument("MXFP8 has no dequantiser");
  const InputType type = type_named(job);
  const float factor = format == Fp4Format::nvfp4 ? 3.71F : 1;
  const std::int64_t scale_bytes = fp4_scale_bytes(format, kLayout, m, k);
  const std::int64_t linear_bytes = fp4_scale_bytes(format, Fp4ScaleLayout::linear, m, k);

  const auto arrays_of = [=](std::size_t rows) -> ExactArrays {
    const Floats x = random_values(type, rows * to_size(k), kTestValues, seed);
    const Quantized coded = mxfp8 ? quantized_to_mxfp8(x) : quantized(format, x, factor);
    const Bytes tiled = laid_out(kLayout, coded.scales, to_size(k) / block_of(format));
    if (converts) return {{coded.scales}, {tiled}};
    const Bytes global_scale = as_bytes(Floats{factor});
    if (decodes)
      return {{global_scale, coded.q, tiled}, {encode(type, dequantized(format, coded, 1 / factor, type))}};
    return {{global_scale, encode(type, x)}, {coded.q, tiled}};
  };
  const auto call = [=](Runtime& runtime, const std::vector<void*>& arrays, const Launch& launch) {
    const auto* global_scale = format == Fp4Format::nvfp4 ? static_cast<const float*>(arrays[0]) : nullptr;
    if (converts) {
      convert_fp4_scales(
          runtime,
          {1, m, k, arrays[0], arrays[1], format, Fp4ScaleLayout::linear, kLayout, linear_bytes, scale_bytes},
          launch);
    } else if (decodes) {
      dequantize_fp4(
          runtime, {m, k, arrays[3], arrays[1], arrays[2], global_scale, format, type, kLayout, scale_bytes},
          launch);
    } else if (mxfp8) {
      quantize_mxfp8(runtime, {m, k, arrays[1], arrays[2], arrays[3], type, kLayout, scale_bytes}, launch);
    } else {
      quantize_fp4(runtime,
                   {m, k, arrays[1], arrays[2], arrays[3], global_scale, format, type, kLayout, scale_bytes},
                   launch);
    }
  };
  return {1, m, arrays_of, call};
}

}  // namespace
}  // namespace fp4

std::unique_ptr<Benchmark> fp4_quantize_benchmark(const Options& options) {
  return exact_benchmark("fp4_quantize", [seed = static_cast<std::uint32_t>(options.seed)](
                                             const Shape& shape) { return fp4::problem_of(shape, seed); });
}

}  // namespace ingot::bench
