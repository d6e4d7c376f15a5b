#include "tools/bench/allreduce/operands.h"

#include "runtime/ops/allreduce_fusion/epilogue.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench {
namespace {

using ops::allreduce_fusion::Quantizer;
using ops::allreduce_fusion::quantizer_of;

std::size_t code_bytes(const AllreduceFusionArgs& args) {
  const Quantizer quantizer = quantizer_of(args.pattern);
  if (quantizer == Quantizer::kNone) return 0;
  return static_cast<std::size_t>(args.tokens * args.hidden / (quantizer == Quantizer::kNvfp4 ? 2 : 1));
}

void* data_unless_empty(const Buffer& buffer) { return buffer.bytes() != 0 ? buffer.data() : nullptr; }

}  // namespace

AllreduceOperands::AllreduceOperands(const Gpu& on, const AllreduceProblem& of_problem, int rank)
    : gpu(on),
      problem(of_problem),
      input(gpu, problem.repeated(problem.inputs.at(static_cast<std::size_t>(rank)))),
      residual_in(gpu, problem.repeated(problem.residual)),
      gamma(gpu, encode(problem.args.type, problem.gamma)),
      scale_factor(gpu, std::vector{problem.scale_factor}),
      sum(gpu, input.bytes()),
      residual(gpu, problem.args.pattern == AllreducePattern::sum ? 0 : input.bytes()),
      norm(gpu, residual.bytes()),
      codes(gpu, code_bytes(problem.args)),
      scales(gpu, static_cast<std::size_t>(problem.args.scale_bytes)) {}

AllreduceFusionArgs AllreduceOperands::full_args() const {
  AllreduceFusionArgs args = problem.args;
  const Quantizer quantizer = quantizer_of(args.pattern);
  const bool plain = args.pattern == AllreducePattern::sum;
  const bool scaled = quantizer == Quantizer::kStaticFp8 || quantizer == Quantizer::kNvfp4;
  args.pointers = {input.data(),
                   plain ? nullptr : residual_in.data(),
                   plain ? nullptr : gamma.data(),
                   scaled ? scale_factor.data<float>() : nullptr,
                   sum.data(),
                   data_unless_empty(residual),
                   data_unless_empty(norm),
                   data_unless_empty(codes),
                   data_unless_empty(scales)};
  return args;
}

AllreduceFusionArgs AllreduceOperands::usual_args() const {
  AllreduceFusionArgs args = full_args();
  if (args.pattern != AllreducePattern::sum) args.pointers.allreduce_out = nullptr;
  if (!needs_norm_out(args.pattern)) args.pointers.norm_out = nullptr;
  return args;
}

QuantizeFp4Args AllreduceOperands::fp4_args() const {
  const AllreduceFusionArgs& args = problem.args;
  return {.m = args.tokens,
          .k = args.hidden,
          .x = norm.data(),
          .q = codes.data(),
          .scales = scales.data(),
          .global_scale = scale_factor.data<float>(),
          .input_type = args.type,
          .scale_layout = args.scale_layout,
          .scale_bytes = args.scale_bytes};
}

void AllreduceOperands::poison_outputs() const {
  for (const Buffer* buffer : {&sum, &residual, &norm, &codes, &scales}) {
    if (buffer->bytes() != 0) buffer->fill(AllreduceOutputs::kPoison);
  }
}

AllreduceOutputs AllreduceOperands::outputs() const {
  const auto bytes = [](const Buffer& buffer) { return buffer.download<std::uint8_t>(); };
  return {bytes(sum), bytes(residual), bytes(norm), bytes(codes), bytes(scales)};
}

std::string AllreduceOperands::fault_in(Runtime& runtime, const AllreduceOutputs& outputs) const {
  std::string fault = problem.fault_in(outputs);
  if (!fault.empty() || quantizer_of(problem.args.pattern) != Quantizer::kNvfp4) return fault;
  quantize_fp4(runtime, fp4_args(), gpu.launch());
  if (codes.download<std::uint8_t>() != outputs.codes) return "the codes are not the stand-alone quantiser's";
  return scales.download<std::uint8_t>() != outputs.scales ? "the scales are not the stand-alone quantiser's"
                                                           : "";
}

}  // namespace ingot::bench
