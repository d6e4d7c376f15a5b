// Each operator's benchmark must accept a right result, on shapes that pass the ends of its operands'
// periods.
#include "tools/bench/benchmark.h"

#include "tests/gpu/testbed.h"

namespace ingot::test {

TEST_CASE("each benchmark finds the routed program right") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const std::string words = GENERATE(
      as<std::string>(), "op=grouped_fp8_gemm m=384 n=256 k=272 groups=3 valid_rows=45",
      "op=grouped_fp8_gemm m=60 n=264 k=640 groups=3 valid_rows=30 layout=masked scales=ue8m0",
      "op=grouped_fp8_gemm m=30 n=512 k=128 groups=2 layout=indptr epilogue=swiglu",
      "op=mm_fp4 m=15 n=136 k=160 format=nvfp4 output=fp16", "op=mm_fp4 m=1 n=7940 k=32 format=mxfp4",
      "op=moe_layer tokens=9 experts=5 top_k=2 hidden=144 intermediate=128",
      "op=moe_layer tokens=9 experts=2 top_k=4 hidden=128 intermediate=128 valid_rows=11 scales=ue8m0 "
      "alignment=32",
      "op=moe_layer tokens=9 experts=5 top_k=2 hidden=96 intermediate=64 weights=nvfp4 activation=relu2 "
      "shared_intermediate=32 router=on",
      "op=fp8_quantize job=tokens_fp16 m=777 k=144 scales=ue8m0",
      "op=fp8_quantize job=tokens_swiglu m=5 k=256", "op=fp8_quantize job=blocks groups=2 m=400 k=144",
      "op=fp8_quantize job=pack_scales groups=2 m=390 k=640", "op=fp4_quantize job=quantize_bf16 m=777 k=80",
      "op=fp4_quantize job=quantize_fp32 m=3 k=96 format=mxfp4", "op=fp4_quantize job=dequantize m=390 k=48",
      "op=fp4_quantize job=convert_scales m=777 k=80",
      "op=fp4_quantize job=quantize_bf16 m=3 k=96 format=mxfp8", "op=linear m=9 n=130 k=144",
      "op=linear m=9 n=64 k=96 weights=int4 type=fp16",
      "op=linear m=2 n=80 k=144 weights=fp8_channel plain=off",
      "op=sampling input=probs batch=18 vocab=300 kind=top_k");
  INFO(words);
  const Shape shape = parse_shape_words(split(words, " "), engine_of(testbed->runtime).registry(), "");
  for (const bench::Options& options :
       {bench::Options{}, {.seed = 2, .scale_layout = ScaleLayout::mn_major, .skewed = true}}) {
    const bench::Benchmarks benchmarks = bench::all_benchmarks(options);
    const auto trial =
        bench::benchmark_of(*shape.op, benchmarks)->set_up(testbed->gpu, testbed->runtime, shape);
    const bench::Outcome outcome = trial->check(testbed->gpu.launch());
    INFO(outcome.program << " " << outcome.details.dump());
    CHECK(outcome.correct);
  }
}

}  // namespace ingot::test
